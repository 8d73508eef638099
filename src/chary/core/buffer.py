"""A store of fixed size that keeps the latest transitions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from chary.core.task import Batch


class Buffer(NamedTuple):
    rows: Batch
    cursor: Array
    filled: Array

    @staticmethod
    def empty(like: Batch, capacity: int) -> "Buffer":
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), like)
        return Buffer(rows, jnp.int32(0), jnp.int32(0))

    def add(self, batch: Batch) -> "Buffer":
        count, capacity = len(batch.reward), len(self.rows.reward)
        places = (self.cursor + jnp.arange(count)) % capacity
        rows = jax.tree.map(lambda old, new: old.at[places].set(new), self.rows, batch)
        return Buffer(
            rows, (self.cursor + count) % capacity, jnp.minimum(self.filled + count, capacity)
        )

    def sample(self, key: Array, count: int) -> Batch:
        return self.rows.take(jax.random.randint(key, (count,), 0, self.filled))
