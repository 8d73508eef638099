"""The natural policy gradient of a Gaussian actor (Kakade, 2001)."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from chary.nets.actors import GaussianActor

_DAMPING = 1e-3


def natural_step(
    actor: GaussianActor,
    observation: Array,
    action: Array,
    advantage: Array,
    size: float | Array,
    iterations: int,
) -> GaussianActor:
    """θ + x·√(size / gᵀx), where (F + 0.001·I)·x = g is solved by conjugate gradients."""
    gradient = jax.grad(lambda a: (a.log_prob(observation, action) * advantage).mean())(actor)
    _, push = jax.linearize(lambda a: (a(observation), jnp.log(a.spread)), actor)
    pull = jax.linear_transpose(push, actor)

    def fisher(direction: GaussianActor) -> GaussianActor:
        # A Gaussian's information is 1/σ² for its mean, and 2 for its log σ.
        mean, log_spread = push(direction)
        (product,) = pull((mean / actor.spread**2 / len(mean), 2 * log_spread))
        return optax.tree.add_scale(product, _DAMPING, direction)

    direction, _ = jax.scipy.sparse.linalg.cg(fisher, gradient, maxiter=iterations)
    length = jnp.sqrt(size / (jnp.abs(optax.tree.vdot(gradient, direction)) + 1e-10))
    return optax.tree.add_scale(actor, length, direction)
