"""Lookahead pessimism (Wang, Ye, Murphy and Chen, 2024), and MOReL as its case K = 0.

A step is uncertain when the members disagree by `threshold` or more. Their predictions are then
followed under the policy, as particles. If at depth k ≤ K the policy's action is certain in every
particle, the step is bridged:

    Q = r + Σ_{i=1}^{k−1} γⁱ·floor + γᵏ·min V(particle)

Otherwise it halts: Q = r + γ·floor/(1 − γ).
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary.algorithms.pessimism import CERTAIN, HALTED, Imagined, RolloutContext
from chary.core.task import Prediction

# A CPU searches uncertain rows a few at a time, so that the cost follows their number. An
# accelerator searches all rows in a loop of fixed length, which never waits for the host.
_CPU_PARTICLES, _ACCELERATOR_PARTICLES = 64, 65_536


class Search(NamedTuple):
    """For each row: how it stands so far and, once bridged, its worst particle."""

    depth: Array
    worst: Array
    worst_ended: Array


@dataclass
class Lookahead:
    steps: int
    threshold: Array | float

    def __call__(self, imagined: Imagined, context: RolloutContext) -> Imagined:
        batch, prediction = imagined.batch, imagined.prediction
        certain = prediction.disagreement < self.threshold
        search = Search(
            jnp.where(certain, CERTAIN, HALTED), batch.next_observation, jnp.zeros_like(certain)
        )
        for depth in range(1, self.steps + 1):
            search = self._bridge(search, depth, prediction, context)

        powers = jnp.asarray(context.discount) ** jnp.arange(self.steps + 1)
        # toll[k] = Σ_{i=1}^{k−1} γⁱ·floor
        toll = context.floor * jnp.maximum(jnp.cumsum(powers) - powers - 1, 0)
        halted, k = search.depth == HALTED, jnp.maximum(search.depth, 0)
        batch = batch._replace(
            reward=batch.reward
            + jnp.where(halted, context.discount * context.halting_value, toll[k]),
            discount=jnp.where(certain, batch.discount, powers[k] * ~(halted | search.worst_ended)),
            next_observation=search.worst,
        )
        return Imagined(batch, prediction, search.depth, imagined.ended & certain)

    def _bridge(
        self, search: Search, depth: int, first: Prediction, context: RolloutContext
    ) -> Search:
        """Bridge each row that is still halted, if it is certain again at this depth."""
        members, count = first.ending.shape
        on_cpu = jax.default_backend() == "cpu"
        particles = _CPU_PARTICLES if on_cpu else _ACCELERATOR_PARTICLES
        chunk = min(count, max(1, particles // members**depth))
        waiting = search.depth == HALTED
        # Padding points past the last row, where writes are dropped.
        (queue,) = jnp.nonzero(waiting, size=count + chunk, fill_value=count)

        def bridge_chunk(number: Array, search: Search) -> Search:
            rows = jax.lax.dynamic_slice_in_dim(queue, number * chunk, chunk)
            found = self._follow(
                first.next_observation[:, rows], first.ending[:, rows] > 0.5, depth, context
            )
            rows = jnp.where(found.depth == depth, rows, count)
            return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), search, found)

        searched = waiting.sum() if on_cpu else count
        return jax.lax.fori_loop(0, -(-searched // chunk), bridge_chunk, search)

    def _follow(
        self, particles: Array, ended: Array, depth: int, context: RolloutContext
    ) -> Search:
        """Grow `[particles, rows, size]` from depth 1 to `depth`, and judge the set there."""
        _, rows, size = particles.shape
        particles, ended = particles.reshape(-1, size), ended.ravel()
        predicted = context.model.predict(particles, context.act(particles))
        for _ in range(1, depth):
            particles = predicted.next_observation.reshape(-1, size)
            ended = (ended | (predicted.ending > 0.5)).ravel()
            predicted = context.model.predict(particles, context.act(particles))

        sound = jnp.isfinite(particles).all(-1) & (predicted.disagreement < self.threshold)
        certain = (ended | sound).reshape(-1, rows).all(0)
        values = jnp.where(ended, 0, context.value(particles))
        worst = values.reshape(-1, rows).argmin(0) * rows + jnp.arange(rows)
        return Search(
            jnp.where(certain, depth, HALTED), jnp.nan_to_num(particles[worst]), ended[worst]
        )
