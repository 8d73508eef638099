"""Behaviour cloning: least squares for continuous actions, and cross-entropy for discrete ones."""

from jax import Array

from chary import losses
from chary.algorithms.learner import Learner
from chary.core.errors import InputError
from chary.core.procedure import Metrics, Step
from chary.core.task import Batch, Task
from chary.nets.actors import CategoricalActor, DeterministicActor
from chary.nets.optimizer import Trainable, cosine_decay

Clone = DeterministicActor | CategoricalActor


class BC(Learner):
    """Copy the logged controller. Rewards and discounts play no part."""

    name = "bc"
    action_kinds = ("continuous", "discrete")

    def __check_init__(self) -> None:
        if self.local_discount is not None:
            raise InputError("bc learns no values, so it has no use for local_discount")

    def init(self, task: Task, key: Array) -> Trainable[Clone]:
        kind = CategoricalActor if task.discrete else DeterministicActor
        return Trainable.of(kind.create(key, task, self.hidden))

    def update(
        self, state: Trainable[Clone], batch: Batch, step: Step
    ) -> tuple[Trainable[Clone], Metrics]:
        def loss(actor: Clone) -> tuple[Array, Metrics]:
            if isinstance(actor, CategoricalActor):
                error = -actor.log_prob(batch.observation, batch.action).mean()
            else:
                error = losses.squared_distance(actor(batch.observation), batch.action).mean()
            return error, {"actor_loss": error}

        return state.descend(loss, self.learning_rate * cosine_decay(step.progress))

    def actor(self, state: Trainable[Clone]) -> Clone:
        return state.net

    def value(self, state: Trainable[Clone], observation: Array, task: Task) -> Array:
        raise InputError("bc learns no values")
