"""Soft actor-critic (Haarnoja et al., 2018), and SAC-N (An et al., 2021).

critics      y = r + γ·[min_i Q̄_i(s′, a′) − α·log π(a′|s′)],  a′ ~ π
actor        minimise α·log π(ã|s) − min_i Q_i(s, ã),  ã ~ π
temperature  α moves so that the entropy meets its target
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary.algorithms.value_based import CriticState, ValueBased
from chary.core.procedure import Metrics, Step
from chary.core.settings import setting, setting_of
from chary.core.task import Batch, Task
from chary.nets.actors import CategoricalActor, SquashedActor
from chary.nets.critics import Critics
from chary.nets.optimizer import Trainable

StochasticActor = SquashedActor | CategoricalActor
ActorPenalty = Callable[[StochasticActor, Array], Array]
"""A cost for an actor at each of some observations."""

# With discrete actions, the target is this share of the uniform policy's entropy.
_DISCRETE_ENTROPY = 0.25


class SoftState(NamedTuple):
    actor: Trainable[StochasticActor]
    critics: CriticState
    log_temperature: Trainable[Array]


class SoftActorCritic(ValueBased):
    """SAC's update, to which a learner may add a penalty on the critics or on the actor."""

    actor_rate: float = setting(3e-4, above=0)
    """Adam's rate for the actor."""
    target_entropy: float = setting(-1.0)
    """For each dimension of a continuous action."""
    temperature: float = setting(0.1, above=0)
    """α at the start."""
    entropy_in_target: bool = setting(True, static=True)
    """Count the entropy of future actions as part of a state's value."""
    actor_every: int = setting(1, low=1, static=True)
    """Updates of the critics for each one of the actor."""
    decay_steps: int | None = setting(None, low=1)
    """The actor's and critics' rates fall evenly to a tenth over this many updates."""

    def init(self, task: Task, key: Array) -> SoftState:
        actor_key, critic_key = jax.random.split(key)
        kind = CategoricalActor if task.discrete else SquashedActor
        return SoftState(
            Trainable.of(kind.create(actor_key, task, self.hidden)),
            self.init_critics(task, critic_key),
            Trainable.of(jnp.log(self.temperature).astype(jnp.float32)),
        )

    def critic_penalty(
        self, critics: Critics, values: Array, state: SoftState, batch: Batch, key: Array
    ) -> Array | float:
        return 0.0

    def actor_gain(
        self, actor: StochasticActor, action: Array, state: SoftState, batch: Batch, step: Step
    ) -> Array:
        """What the actor maximises beside its entropy."""
        return state.critics.net.lowest(batch.observation, action)

    def update(
        self, state: SoftState, batch: Batch, step: Step, actor_penalty: ActorPenalty | None = None
    ) -> tuple[SoftState, Metrics]:
        next_key, actor_key, penalty_key = jax.random.split(step.key, 3)
        temperature = jnp.exp(state.log_temperature.net)
        pace = self._pace(step)

        next_action, next_log_prob = state.actor.net.sample(batch.next_observation, next_key)
        next_value = state.critics.target.lowest(batch.next_observation, next_action)
        if self.entropy_in_target:
            next_value -= temperature * next_log_prob
        critics, metrics = self.update_critics(
            state.critics,
            batch,
            next_value,
            lambda net, values: self.critic_penalty(net, values, state, batch, penalty_key),
            pace=pace,
        )

        def actor_loss(actor: StochasticActor) -> tuple[Array, Array]:
            action, log_prob = actor.sample(batch.observation, actor_key)
            loss = temperature * log_prob - self.actor_gain(actor, action, state, batch, step)
            if actor_penalty is not None:
                loss += actor_penalty(actor, batch.observation)
            return loss.mean(), -log_prob.mean()

        def improve() -> tuple[SoftState, Array]:
            actor, entropy = state.actor.descend(actor_loss, pace * self.actor_rate)
            excess = entropy - self._wanted_entropy(step.task)
            log_temperature, _ = state.log_temperature.descend(
                lambda log_temperature: (log_temperature * excess, None), self.actor_rate
            )
            return SoftState(actor, critics, log_temperature), entropy * self.actor_every

        def wait() -> tuple[SoftState, Array]:
            return state._replace(critics=critics), jnp.float32(0)

        due = step.number % self.actor_every == 0
        after, entropy = improve() if self.actor_every == 1 else jax.lax.cond(due, improve, wait)
        return after, metrics | {"entropy": entropy, "temperature": temperature}

    def _pace(self, step: Step) -> Array | float:
        """It follows the step's number, so that a run made longer equals one long run."""
        if self.decay_steps is None:
            return 1.0
        return 1 - 0.9 * jnp.minimum(step.number / self.decay_steps, 1)

    def _wanted_entropy(self, task: Task) -> float:
        size = task.action_size
        return _DISCRETE_ENTROPY * math.log(size) if task.discrete else self.target_entropy * size


class SAC(SoftActorCritic):
    """Soft actor-critic on the log, with no pessimism beyond the lower of two critics.

    See [Haarnoja et al., 2018](https://arxiv.org/abs/1812.05905).
    """

    name = "sac"
    action_kinds = ("continuous", "discrete")


class SACN(SoftActorCritic):
    """SAC with many critics, whose minimum is low wherever they disagree.

    See [An et al., 2021](https://arxiv.org/abs/2110.01548).
    """

    name = "sac-n"

    critics: int = setting_of(ValueBased, 10)
    """Members of the critic ensemble. More are more pessimistic."""
