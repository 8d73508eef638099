"""The multilayer perceptron that every other network is made of."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

Activation = Literal["relu", "swish", "tanh"]
_ACTIVATIONS = {"relu": jax.nn.relu, "swish": jax.nn.swish, "tanh": jnp.tanh}


class MLP(eqx.Module):
    """A network, or an ensemble of them whose weights have the member as their first axis."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: Activation = eqx.field(static=True)
    layer_norm: bool = eqx.field(static=True)

    @classmethod
    def create(
        cls,
        key: Array,
        sizes: Sequence[int],
        *,
        members: int | None = None,
        activation: Activation = "relu",
        layer_norm: bool = False,
        output_scale: float = 1.0,
    ) -> Self:
        """Draw weights and biases uniformly within ±1/√fan-in."""
        lead = () if members is None else (members,)
        weights, biases = [], []
        for depth, (inputs, outputs) in enumerate(pairwise(sizes)):
            limit = inputs**-0.5 * (output_scale if depth == len(sizes) - 2 else 1)
            shape = (*lead, inputs + 1, outputs)
            layer = limit * jax.random.uniform(jax.random.fold_in(key, depth), shape, minval=-1)
            weights.append(layer[..., :-1, :])
            biases.append(layer[..., -1, :])
        return cls(tuple(weights), tuple(biases), activation, layer_norm)

    def __call__(self, *inputs: Array) -> Array:
        """Apply the network to its inputs side by side. An ensemble adds a first axis."""
        lead = jnp.broadcast_shapes(*(part.shape[:-1] for part in inputs))
        x = jnp.concatenate([jnp.broadcast_to(p, (*lead, p.shape[-1])) for p in inputs], axis=-1)
        rows = x.reshape(-1, x.shape[-1])
        if self.weights[0].ndim == 2:
            y = self.forward(rows)
        else:
            y = jax.vmap(MLP.forward, in_axes=(0, None))(self, rows)
        return y.reshape(*y.shape[:-2], *lead, y.shape[-1])

    def members(self, which: slice | Array) -> Self:
        """The ensemble of just those members."""
        return jax.tree.map(lambda stacked: stacked[which], self)

    def forward(self, x: Array) -> Array:
        """One member on a matrix of rows."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = x @ weight + bias
            if self.layer_norm:
                x = jax.nn.standardize(x, epsilon=1e-5)
            x = _ACTIVATIONS[self.activation](x)
        return x @ self.weights[-1] + self.biases[-1]
