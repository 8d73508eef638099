"""d3rlpy's two HDF5 layouts. Neither stores next states."""

from typing import Any

import h5py
import numpy as np

from chary.core.arrays import check_lengths, flatten
from chary.core.errors import InputError
from chary.data.flat import read_arrays


def recognises(file: h5py.File) -> bool:
    return any(key in file for key in ("num_episodes", "episode_terminals", "discrete_action"))


def read(file: h5py.File) -> dict[str, Any]:
    return _read_episodes(file) if "num_episodes" in file else _read_flat(file)


def _read_flat(file: h5py.File) -> dict[str, Any]:
    log = read_arrays(file)
    if "episode_terminals" in file:
        log["episode_ends"] = file["episode_terminals"][()]
    if "discrete_action" in file:
        log["action_kind"] = "discrete" if file["discrete_action"][()] else "continuous"
    return log


def _read_episodes(file: h5py.File) -> dict[str, Any]:
    count = int(file["num_episodes"][()])
    if not count:
        raise InputError("it holds no episodes")
    episodes = [_read_episode(file, index) for index in range(count)]
    log = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    return log | {"state_kind": "continuous"}


def _read_episode(file: h5py.File, index: int) -> dict[str, np.ndarray]:
    key = f"observations_{index}"
    parts = [file[key][()]] if key in file else [file[f"{key}_0"][()]]
    while f"{key}_{len(parts)}" in file:
        parts.append(file[f"{key}_{len(parts)}"][()])
    episode = {
        "observations": flatten(tuple(parts))[0],
        "actions": file[f"actions_{index}"][()],
        "rewards": file[f"rewards_{index}"][()],
    }
    check_lengths({f"{name}_{index}": values for name, values in episode.items()})
    last = np.arange(len(parts[0])) == len(parts[0]) - 1
    return episode | {
        "episode_ends": last,
        "terminated": last & bool(file[f"terminated_{index}"][()]),
    }
