"""The multilayer perceptron that every other network is made of."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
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
        shapes = [(*lead, inputs + 1, outputs) for inputs, outputs in pairwise(sizes)]
        # One draw for all layers, because each draw takes long to compile.
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        draws = jnp.split(jax.random.uniform(key, (ends[-1],), minval=-1), ends[:-1])
        layers = [
            draw.reshape(shape) / math.sqrt(inputs)
            for draw, shape, inputs in zip(draws, shapes, sizes, strict=False)
        ]
        layers[-1] *= output_scale
        weights = tuple(layer[..., :-1, :] for layer in layers)
        biases = tuple(layer[..., -1, :] for layer in layers)
        return cls(weights, biases, activation, layer_norm)

    def __call__(self, *inputs: Array) -> Array:
        """Apply the network to its inputs side by side. An ensemble adds a first axis."""
        lead = jnp.broadcast_shapes(*(part.shape[:-1] for part in inputs))
        x = jnp.concatenate([jnp.broadcast_to(p, (*lead, p.shape[-1])) for p in inputs], axis=-1)
        rows = x.reshape(-1, x.shape[-1])
        if self.weights[0].ndim == 2:
            y = self.forward(rows)
        else:
            # With one copy of the rows for all members, every later layer would be transposed.
            copies = jnp.broadcast_to(rows, (len(self.weights[0]), *rows.shape))
            y = jax.vmap(MLP.forward)(self, copies)
        return y.reshape(*y.shape[:-2], *lead, y.shape[-1])

    def members(self, which: slice | Array) -> Self:
        """The ensemble of just those members."""
        return jax.tree.map(lambda stacked: stacked[which], self)

    def forward(self, x: Array) -> Array:
        """One member on a matrix of rows."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            if self.layer_norm:
                # Centring the weights centres every row of the product, at less cost.
                x = _unit_rows(x @ (weight - weight.mean(-1, keepdims=True)) + bias - bias.mean())
            else:
                x = x @ weight + bias
            x = _ACTIVATIONS[self.activation](x)
        return x @ self.weights[-1] + self.biases[-1]


def _unit_rows(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)
