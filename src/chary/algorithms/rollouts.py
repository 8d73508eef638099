"""Roll-outs that run side by side in a world model, each restarting when it stops."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary.algorithms.pessimism import CERTAIN, HALTED, Imagined, RolloutContext, Rule
from chary.core.procedure import Metrics
from chary.core.task import Batch, Prediction, Task

_NOISIEST_QUANTILE = 0.9


def imagine(
    observation: Array, rows: Array, action: Array, task: Task, context: RolloutContext, key: Array
) -> Imagined:
    """One step from each row, as a member drawn at random predicts it."""
    member_key, noise_key, ending_key = jax.random.split(key, 3)
    prediction = context.model.predict(observation, action, task.replay.after(rows))
    members, count = prediction.ending.shape
    drawn = jax.random.randint(member_key, (count,), 0, members), jnp.arange(count)
    spread = prediction.noise[drawn]
    if context.noise is not None:
        spread = jnp.hypot(spread, context.noise * _members_spread(prediction, context))
    noise = spread * jax.random.normal(noise_key, spread.shape)
    next_observation = prediction.next_observation[drawn] + noise[:, :-1]
    reward = task.reward_scaler(prediction.reward[drawn] + noise[:, -1])
    ends = jax.random.bernoulli(ending_key, prediction.ending[drawn])
    lost = jnp.nan_to_num(prediction.ending[drawn]) if context.expected_endings else ends

    # A better policy may earn more than the log's best, but not without bound.
    low, high = task.reward_range
    reward = jnp.fmin(jnp.fmax(reward, context.floor), 2 * high - low)
    batch = Batch(
        observation=observation,
        action=action,
        reward=reward,
        discount=context.discount * (1.0 - lost),
        next_observation=jnp.where(jnp.isfinite(next_observation), next_observation, observation),
        row=jnp.full(count, -1),
    )
    return Imagined(batch, prediction, jnp.full(count, CERTAIN), ends)


def _members_spread(prediction: Prediction, context: RolloutContext) -> Array:
    """Shaped like `Prediction.noise`, and capped so that noise and disagreement cannot run away."""
    cap = context.model.logged_disagreement(_NOISIEST_QUANTILE) / prediction.disagreement
    spread = prediction.next_observation.std(0, ddof=1) * jnp.fmin(cap, 1)[:, None]
    return jnp.pad(jnp.nan_to_num(spread), ((0, 0), (0, 1)))


class Rollouts(NamedTuple):
    observation: Array
    """The model's state, which `Dynamics.observe` turns into what the learner sees."""
    row: Array
    """The row of the log whose context each roll-out is in."""
    age: Array
    last_length: Array
    """The length of the roll-out that each place held before."""
    last_depth: Array

    @staticmethod
    def begin(rows: Array, task: Task) -> "Rollouts":
        zeros = jnp.zeros(len(rows), jnp.int32)
        return Rollouts(task.replay.states[rows], rows, zeros, zeros, zeros)

    def advance(
        self,
        action: Array,
        rules: Sequence[Rule],
        restarts: Array,
        horizon: int | Array,
        task: Task,
        context: RolloutContext,
        key: Array,
    ) -> tuple["Rollouts", Batch]:
        """Take one pessimistic step. Roll-outs that stop restart at the log's rows `restarts`."""
        imagined = imagine(self.observation, self.row, action, task, context, key)
        for rule in rules:
            imagined = rule(imagined, context)
        batch, _, depth, ended = imagined
        span = jnp.maximum(depth, 1)
        age = self.age + span
        stops = ended | (batch.discount == 0) | (age >= horizon)
        if task.structure.context or task.model_log:
            stops |= task.last[self.row]
        restarted = task.replay.states[restarts]
        seen = batch._replace(
            observation=context.model.observe(batch.observation),
            next_observation=context.model.observe(batch.next_observation),
        )
        return Rollouts(
            observation=jnp.where(stops[:, None], restarted, batch.next_observation),
            row=jnp.where(stops, restarts, jnp.minimum(self.row + span, len(task) - 1)),
            age=jnp.where(stops, 0, age),
            last_length=jnp.where(stops, age, self.last_length),
            last_depth=depth,
        ), seen

    def metrics(self) -> Metrics:
        return {
            "rollout_length": jnp.where(self.last_length > 0, self.last_length, self.age).mean(),
            "certain": (self.last_depth == CERTAIN).mean(),
            "bridged": (self.last_depth > 0).mean(),
            "halted": (self.last_depth == HALTED).mean(),
        }
