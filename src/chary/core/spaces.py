"""What states and actions look like in the user's own names and units."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from chary.core.errors import InputError

Kind = Literal["continuous", "discrete"]


@dataclass(frozen=True)
class Continuous:
    """Named real numbers. For actions the bounds are limits; for states, the logged range."""

    kind: ClassVar[Kind] = "continuous"

    names: tuple[str, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]

    @property
    def size(self) -> int:
        return len(self.names)

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """Map the bounds to [-1, 1], clipping what lies outside. A constant maps to 0."""
        low, high = np.array(self.low), np.array(self.high)
        unit = (2 * values - low - high) / np.where(high > low, high - low, np.inf)
        return np.clip(unit, -1, 1).astype(np.float32)

    def from_unit(self, unit: Any) -> Any:
        """For a NumPy array, in float64, or for a JAX one."""
        low, high = np.array(self.low), np.array(self.high)
        return ((unit + np.ones(self.size)) / 2 * (high - low) + low).clip(low, high)


@dataclass(frozen=True)
class Discrete:
    """One of a list of labels. Arrays inside Chary hold positions in that list.

    With several `names`, each label is a tuple with one entry for each name.
    """

    kind: ClassVar[Kind] = "discrete"

    names: tuple[str, ...]
    labels: tuple[Hashable, ...]

    @property
    def size(self) -> int:
        return len(self.labels)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {label: position for position, label in enumerate(self.labels)}

    @cached_property
    def _label_array(self) -> np.ndarray:
        kinds = {type(label) for label in self.labels}
        if len(kinds) == 1 and kinds <= {bool, int, float, str}:
            return np.array(self.labels)
        return np.fromiter(self.labels, dtype=object)

    def __contains__(self, label: Any) -> bool:
        return isinstance(label, Hashable) and label in self._positions

    def to_positions(self, labels: list[Hashable]) -> np.ndarray:
        try:
            return np.array([self._positions[label] for label in labels], dtype=np.int32)
        except KeyError as error:
            raise InputError(
                f"{', '.join(self.names)} = {error.args[0]!r} never appears in the data"
            ) from None

    def from_positions(self, positions: np.ndarray) -> np.ndarray:
        return self._label_array[positions]


Space = Continuous | Discrete
