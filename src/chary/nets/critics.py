"""Ensembles of action-value networks."""

from dataclasses import replace
from typing import Self

import equinox as eqx
from jax import Array

from chary.core.task import Task
from chary.nets.mlp import MLP


class Critics(eqx.Module):
    """Q(s, a) for each member.

    A discrete action is one-hot, or a vector of probabilities that gives the expected value.
    """

    mlp: MLP
    discrete: bool = eqx.field(static=True)
    scale: float = eqx.field(static=True, default=1.0)
    """Multiplies the networks' outputs."""

    @classmethod
    def create(
        cls,
        key: Array,
        task: Task,
        hidden: tuple[int, ...],
        members: int,
        layer_norm: bool,
        scale: float = 1.0,
    ) -> Self:
        if task.discrete:
            sizes = (task.observation_size, *hidden, task.action_size)
        else:
            sizes = (task.observation_size + task.action_size, *hidden, 1)
        mlp = MLP.create(key, sizes, members=members, layer_norm=layer_norm)
        return cls(mlp, task.discrete, scale)

    def __call__(self, observation: Array, action: Array) -> Array:
        if self.discrete:
            return (self.of_every_action(observation) * action).sum(-1)
        return self.scale * self.mlp(observation, action)[..., 0]

    def of_every_action(self, observation: Array) -> Array:
        """Q(s, ·) over discrete actions."""
        return self.scale * self.mlp(observation)

    def lowest(self, observation: Array, action: Array) -> Array:
        """min over members of Q(s, a)."""
        if self.discrete:
            return (self.of_every_action(observation).min(0) * action).sum(-1)
        return self(observation, action).min(0)

    def first(self, observation: Array, action: Array) -> Array:
        """Q₁(s, a), without the cost of the other members."""
        return replace(self, mlp=self.mlp.members(slice(1)))(observation, action)[0]
