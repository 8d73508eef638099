"""D4RL's HDF5 layout: flat arrays, episode after episode."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from chary.core.arrays import as_flags, check_lengths
from chary.core.dataset import Dataset
from chary.core.files import atomic
from chary.data import provenance
from chary.data.d4rl_catalogue import TASKS, identify
from chary.data.flat import read_arrays

# The ant covers about 0.3 in its longest steps.
_ANTMAZE_RESET_DISTANCE = 0.5


def read(file: h5py.File) -> dict[str, Any]:
    log = read_arrays(file)
    if provenance.KEY in file.attrs:
        return log | provenance.parse(file.attrs[provenance.KEY])

    dataset_id = identify(Path(file.filename).stem) or ""
    task = TASKS.get(dataset_id.partition("-")[0])
    shape = np.shape(log["observations"])[1:]
    if task and shape != (task.state_size,):
        task = None
    # Anyone may use this layout, so only D4RL's own files are known to act within ±1.
    if task or "infos/qpos" in file:
        log["limits"] = (-1, 1)
    if task:
        log |= {"env_id": task.env_id, "reference_returns": task.reference_returns}

    antmaze = TASKS["antmaze"]
    if task is antmaze or ("infos/goal" in file and shape == (antmaze.state_size,)):
        log["episode_ends"] = _antmaze_resets(log["observations"])
        if dataset_id.endswith("-v0"):
            log.pop("truncated", None)  # v0's time-outs do not line up with its resets
    elif task and "truncated" not in log:
        endings = as_flags(log["terminated"], "terminals")
        check_lengths({"observations": log["observations"], "terminals": endings})
        log["truncated"] = _time_limits(endings, task.step_limit)
    return log


def write(data: Dataset, path: Path) -> None:
    with atomic(path) as partial, h5py.File(partial, "w") as file:
        file["observations"] = provenance.as_numbers(data.observations, data.state_space)
        file["actions"] = provenance.as_numbers(data.actions, data.action_space)
        file["rewards"] = data.rewards
        file["next_observations"] = provenance.as_numbers(data.next_observations, data.state_space)
        file["terminals"] = data.terminated
        file["timeouts"] = data.truncated
        file.attrs[provenance.KEY] = provenance.dump(data)


def _antmaze_resets(observations: np.ndarray) -> np.ndarray:
    """AntMaze flags every step at the goal and walks on, so only a jump shows a reset."""
    distances = np.linalg.norm(np.diff(observations[:, :2], axis=0), axis=1)
    return np.append(distances > _ANTMAZE_RESET_DISTANCE, True)


def _time_limits(endings: np.ndarray, step_limit: int) -> np.ndarray:
    """Old files have no `timeouts`: count the steps since the last ending."""
    rows = np.arange(len(endings))
    starts = np.maximum.accumulate(np.where(np.roll(endings, 1), rows, 0))
    return (rows - starts + 1) % step_limit == 0
