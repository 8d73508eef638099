"""Logs stored as named arrays of equal length, as in `.npz` and D4RL files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from chary.core.errors import InputError
from chary.core.progress import console

_REQUIRED = ("observations", "actions", "rewards")
_SPELLINGS = {
    "next_observations": ("next_observations",),
    "terminated": ("terminals", "terminated", "terminations", "dones"),
    "truncated": ("timeouts", "truncated", "truncations"),
}


def read_arrays(file: Mapping[str, Any]) -> dict[str, Any]:
    if missing := [name for name in _REQUIRED if name not in file]:
        held = ", ".join(list(file)[:8]) or "nothing"
        raise InputError(f"not a dataset: it lacks {', '.join(missing)}, and holds {held}")
    keys = {name: name for name in _REQUIRED}
    for name, spellings in _SPELLINGS.items():
        if present := [key for key in spellings if key in file]:
            keys[name] = present[0]
    if keys.get("terminated") == "dones":
        console.print("Reading dones as endings; store time limits apart, as timeouts.")
    return {name: _read(file[key]) for name, key in keys.items()}


def read_npz(path: Path) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as file:
        return read_arrays(file)


def _read(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return {key: _read(part) for key, part in entry.items()}
    return entry[()]
