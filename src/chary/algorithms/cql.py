"""Conservative Q-learning (Kumar et al., 2020).

    critics  add w·mean[log Σ_j exp(Q(s, a_j) − log p_j) − Q(s, a_log)]

The a_j are drawn in equal numbers uniformly, from π(·|s) and from π(·|s′), with densities p_j.
With discrete actions the sum is over all of them, and the learner beneath is double DQN.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary import losses
from chary.algorithms.sac import SoftActorCritic, SoftState, StochasticActor
from chary.algorithms.value_based import CriticState, ValueBased
from chary.core.procedure import Metrics, Step
from chary.core.settings import setting, setting_of
from chary.core.task import Batch, Task
from chary.nets.actors import SquashedActor
from chary.nets.candidates import Greedy
from chary.nets.critics import Critics


class CQL(SoftActorCritic):
    """SAC whose critics push down the values of actions that the log does not hold.

    See [Kumar et al., 2020](https://arxiv.org/abs/2006.04779).
    """

    name = "cql"

    conservatism: float = setting(1.0, low=0)
    """w, how hard the values of actions outside the log are pushed down."""
    proposals: int = setting(3, low=1, static=True)
    """Actions drawn from each of the three sources."""
    warm_up: float = setting(0.04, low=0, high=1)
    """The first share of the run, in which the actor clones the log."""
    entropy_in_target: bool = setting_of(SoftActorCritic, False)

    def critic_penalty(
        self, critics: Critics, values: Array, state: SoftState, batch: Batch, key: Array
    ) -> Array:
        actor, (uniform_key, actor_key) = state.actor.net, jax.random.split(key)
        assert isinstance(actor, SquashedActor)
        rows, size = batch.action.shape
        both_states = jnp.stack([batch.observation, batch.next_observation])
        sampled, sampled_log_density = actor.sample(both_states, actor_key, self.proposals)
        uniform = jax.random.uniform(uniform_key, (self.proposals, rows, size), minval=-1)
        uniform_log_density = jnp.full((self.proposals, rows), -size * math.log(2))

        actions = jnp.concatenate([uniform, sampled.reshape(-1, rows, size)])
        log_density = jnp.concatenate([uniform_log_density, sampled_log_density.reshape(-1, rows)])
        proposed = critics(batch.observation, actions)
        return self.conservatism * losses.conservative_gap(
            proposed, log_density, values, batch.real
        )

    def actor_gain(
        self, actor: StochasticActor, action: Array, state: SoftState, batch: Batch, step: Step
    ) -> Array:
        return jnp.where(
            step.progress < self.warm_up,
            actor.log_prob(batch.observation, batch.action),
            state.critics.net.lowest(batch.observation, action),
        )


class DiscreteCQLState(NamedTuple):
    critics: CriticState


class DiscreteCQL(ValueBased):
    """Double DQN that pushes down the values of actions that the log does not hold.

    See [Kumar et al., 2020](https://arxiv.org/abs/2006.04779).
    """

    name = "cql"
    action_kinds = ("discrete",)

    conservatism: float = setting_of(CQL, 4.0)
    critics: int = setting_of(ValueBased, 1)

    def init(self, task: Task, key: Array) -> DiscreteCQLState:
        return DiscreteCQLState(self.init_critics(task, key))

    def update(
        self, state: DiscreteCQLState, batch: Batch, step: Step
    ) -> tuple[DiscreteCQLState, Metrics]:
        def penalty(critics: Critics, values: Array) -> Array:
            every = critics.of_every_action(batch.observation).mT
            return self.conservatism * losses.conservative_gap(every, 0.0, values, batch.real)

        next_action = step.task.encode(Greedy(state.critics.net)(batch.next_observation))
        next_value = state.critics.target.lowest(batch.next_observation, next_action)
        critics, metrics = self.update_critics(state.critics, batch, next_value, penalty)
        return DiscreteCQLState(critics), metrics

    def actor(self, state: DiscreteCQLState) -> Greedy:
        """The target's weights are a running mean, so its gaps between actions are steadier."""
        return Greedy(state.critics.target)
