"""The options of every command that reads a dataset."""

from dataclasses import dataclass
from typing import Annotated

import tyro

from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.spaces import Kind
from chary.data import load_dataset


@dataclass(frozen=True)
class DataOptions:
    """How to read the data."""

    state_kind: Kind | None = None
    """By default, floats are continuous and one column of integers or text is discrete."""
    action_kind: Kind | None = None
    """Chosen in the same way by default."""
    limits: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME=LOW:HIGH ...")] = ()
    """The range that an action may take. By default the source's, or else the logged one."""
    allow_extremes: tyro.conf.FlagCreatePairsOff[bool] = False
    """Take values such as -9999 or 1e30 as real."""

    def load(self, source: str) -> Dataset:
        return load_dataset(
            source,
            state_kind=self.state_kind,
            action_kind=self.action_kind,
            limits=dict(map(_parse_limit, self.limits)) or None,
            allow_extremes=self.allow_extremes,
        )


def _parse_limit(text: str) -> tuple[str, tuple[float, float]]:
    try:
        name, bounds = text.rsplit("=", 1)
        low, high = map(float, bounds.split(":"))
    except ValueError:
        raise InputError(f"write limits as NAME=LOW:HIGH, like valve=0:100, not {text!r}") from None
    return name, (low, high)
