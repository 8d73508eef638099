"""The critics that most learners share: an ensemble regressed on a target, with a slow copy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import optax
from jax import Array

from chary import losses
from chary.algorithms.learner import Learner
from chary.core.procedure import Metrics
from chary.core.settings import setting
from chary.core.task import Batch, Task
from chary.nets.critics import Critics
from chary.nets.optimizer import Trainable


class CriticState(NamedTuple):
    online: Trainable[Critics]
    target: Critics

    @property
    def net(self) -> Critics:
        return self.online.net


class ValueBased(Learner):
    """A learner whose state has a `critics` field and, unless it overrides `actor`, an `actor`."""

    critics: int = setting(2, low=1, static=True)
    """Members of the critic ensemble."""
    layer_norm: bool = setting(True, static=True)
    """Normalise the critics' hidden layers, which bounds their values far from the data."""
    target_rate: float = setting(0.005, above=0, high=1)
    """How far target networks move in each update."""
    value_scale: float = setting(1.0, above=0, static=True)
    """Multiplies the critics' outputs, so that large values need no large weights."""

    def init_critics(self, task: Task, key: Array) -> CriticState:
        shape = self.hidden, self.critics, self.layer_norm
        critics = Critics.create(key, task, *shape, self.value_scale)
        return CriticState(Trainable.of(critics), critics)

    def update_critics(
        self,
        critics: CriticState,
        batch: Batch,
        next_value: Array,
        penalty: Callable[[Critics, Array], Array | float] = lambda critics, values: 0.0,
        move_target: Array | bool = True,
        pace: Array | float = 1.0,
    ) -> tuple[CriticState, Metrics]:
        """Regress on r + γ·`next_value`, at `pace` times the learning rate.

        `penalty` sees the critics and their batch values.
        """
        target = losses.td_target(batch.reward, batch.discount, next_value)

        def loss(net: Critics) -> tuple[Array, Metrics]:
            values = net(batch.observation, batch.action)
            total = losses.squared_error(values, target) + penalty(net, values)
            return total, {"critic_loss": total, "value": values.mean()}

        online, metrics = critics.online.descend(loss, pace * self.learning_rate)
        slow = optax.incremental_update(online.net, critics.target, self.target_rate * move_target)
        return CriticState(online, slow), metrics

    def actor(self, state: Any) -> Any:
        return state.actor.net

    def value(self, state: Any, observation: Array, task: Task) -> Array:
        return state.critics.net.lowest(observation, self.act(state, observation, task))
