"""A trained controller: raw observations in, actions in the user's units out."""

import abc
from dataclasses import dataclass
from typing import Any, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.spaces import Continuous, Discrete, Space

_LARGEST_BLOCK = 1024


class Actor(eqx.Module):
    """A deterministic choice of action for each row of observations.

    It answers `[rows, size]` in [-1, 1] for continuous actions, and `[rows]` label positions for
    discrete ones.
    """

    @abc.abstractmethod
    def __call__(self, observation: Array) -> Array: ...


class Lookup(Actor):
    """The actor for discrete states: one stored action for each."""

    actions: Array

    def __call__(self, observation: Array) -> Array:
        return self.actions[observation]


@jax.jit
def _apply(actor: Actor, observation: Array) -> Array:
    return actor(observation)


def _decide(actor: Actor, rows: np.ndarray) -> np.ndarray:
    """Rows go in blocks whose size is a power of two, which bounds memory and compilations."""
    size = min(1 << (len(rows) - 1).bit_length(), _LARGEST_BLOCK)
    blocks = np.resize(rows, (max(1, -(-len(rows) // size)), size, *rows.shape[1:]))
    return np.concatenate([_apply(actor, block) for block in blocks])[: len(rows)]


@dataclass(frozen=True, eq=False)
class Policy:
    state_space: Space
    action_space: Space
    actor: Actor

    @classmethod
    def for_data(cls, data: Dataset, actor: Actor) -> Self:
        """The policy of an actor that takes the data's raw observations."""
        return cls(data.state_space, data.action_space, actor)

    def act(self, observations: Any) -> Any:
        """The action for one observation, or a row of actions for many.

        A DataFrame, a Series or a mapping is matched by name.
        """
        if hasattr(observations, "keys"):
            observations = _select_columns(observations, self.state_space.names)
        if isinstance(self.state_space, Discrete):
            rows, single = _read_labels(observations, self.state_space)
        else:
            rows, single = _read_numbers(observations, self.state_space)

        choices = _decide(self.actor, rows)
        if isinstance(self.action_space, Discrete):
            actions = self.action_space.from_positions(choices)
        else:
            actions = self.action_space.from_unit(choices)
        return actions[0] if single else actions


def _select_columns(table: Any, names: tuple[str, ...]) -> np.ndarray:
    keys = {str(key): key for key in table.keys()}  # noqa: SIM118  (a Series iterates over values)
    if missing := [name for name in names if name not in keys]:
        raise InputError(f"the policy needs the columns {missing}, which the table lacks")
    return np.array([table[keys[name]] for name in names], dtype=object).T


def _read_numbers(observations: Any, space: Continuous) -> tuple[np.ndarray, bool]:
    try:
        values = np.asarray(observations, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"observations must be numbers: {error}") from None
    if space.size == 1 and values.ndim == 1 and len(values) != 1:
        values = values[:, None]
    rows = np.atleast_2d(values)
    if rows.ndim != 2 or rows.shape[1] != space.size:
        raise InputError(
            f"the policy takes {space.size} numbers a row, but the observations have shape "
            f"{values.shape}"
        )
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"row {row}, column {space.names[column]} is {rows[row, column]}")
    return rows, values.ndim < 2


def _read_labels(observations: Any, space: Discrete) -> tuple[np.ndarray, bool]:
    def label(value: Any) -> Any:
        if not isinstance(value, list):
            return value
        return value[0] if len(value) == 1 == len(space.names) else tuple(value)

    values = observations.tolist() if hasattr(observations, "tolist") else observations
    one_row = len(space.names) > 1 and label(values) in space
    if one_row or not isinstance(values, list):
        return space.to_positions([label(values)]), True
    return space.to_positions([label(value) for value in values]), False
