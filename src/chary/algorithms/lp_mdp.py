"""LP-MDP, and MOReL as its case K = 0. `chary.algorithms.lookahead` has the rule.

The penalties on disagreement, the noise and the anchor are our additions.
"""

import math

from chary.algorithms.lookahead import Lookahead
from chary.algorithms.model_based import ModelBased
from chary.algorithms.pessimism import DisagreementPenalty, Rule
from chary.core.errors import InputError
from chary.core.settings import setting, setting_of
from chary.core.task import Task

_MOST_PARTICLES = 20_000


class LPMDP(ModelBased):
    """Bridge an uncertain step to the worst state that is certain again within K steps.

    See [Wang, Ye, Murphy and Chen, 2024](https://proceedings.mlr.press/v238/wang24h.html).

    Example:
        >>> import chary
        >>> chary.LPMDP(lookahead=2, hidden=(64, 64)).agent.hidden
        (64, 64)
    """

    name = "lp-mdp"
    action_kinds = ("continuous", "discrete")

    lookahead: int = setting(1, low=0, static=True)
    """K, the most steps that a bridge may span."""
    threshold: float = setting(5.0, above=0)
    """The paper's c: a step is uncertain from c times a quantile of the log's disagreement."""
    quantile: float = setting(0.99, low=0, high=1)
    """The quantile that the threshold multiplies. The paper uses 1, the maximum."""
    penalty: float = setting(1.2, low=0)
    """Scaled reward lost at the log's 99.9th percentile of disagreement. The paper has none."""
    value_penalty: float = setting(0.8, low=0)
    """Reward lost for each standard deviation of the members' next values. The paper has none."""
    discount: float = setting_of(ModelBased, 0.993)
    actor_every: int = setting_of(ModelBased, 2)
    actor_rate: float = setting_of(ModelBased, 5e-4)
    decay_steps: int | None = setting_of(ModelBased, 100_000)
    value_scale: float = setting_of(ModelBased, 40.0)
    target_entropy: float = setting_of(ModelBased, -0.75)
    horizon: int = setting_of(ModelBased, 200)
    from_episode_starts: float = setting_of(ModelBased, 0.5)
    expected_endings: bool = setting_of(ModelBased, True)
    buffer_size: int = setting_of(ModelBased, 200_000)
    real_share: float = setting_of(ModelBased, 0.5)
    error_noise: float | None = setting_of(ModelBased, 0.7)
    anchor: float | None = setting_of(ModelBased, 8.0)

    def __check_init__(self) -> None:
        members = self.model.elites or self.model.members
        if self.lookahead > math.log(_MOST_PARTICLES, members):
            raise InputError(
                f"lookahead {self.lookahead} with {members} members would follow more than "
                f"{_MOST_PARTICLES:,} particles for each uncertain step"
            )

    def rules(self, task: Task) -> list[Rule]:
        threshold = self.threshold * task.dynamics.logged_disagreement(self.quantile)
        penalty = DisagreementPenalty(self.penalty, self.value_penalty)
        return [penalty, Lookahead(self.lookahead, threshold)]


class MOReL(LPMDP):
    """Halt at every uncertain step.

    See [Kidambi et al., 2020](https://arxiv.org/abs/2005.05951).
    """

    name = "morel"

    lookahead: int = setting(0, low=0, high=0, static=True)
    """K, which is 0 for MOReL."""
