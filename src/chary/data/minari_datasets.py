"""Minari datasets, read and written through Minari itself."""

import contextlib
import dataclasses
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from minari.storage import get_dataset_path

from chary.core.arrays import flatten
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.spaces import Continuous, Space
from chary.data import provenance
from chary.data.d4rl_catalogue import env_options
from chary.data.gym_spaces import declared_by


def locate(dataset_id: str) -> Path:
    """The folder of a dataset in Minari's cache. An id with a namespace is downloaded to it."""
    folder = get_dataset_path(dataset_id)
    if folder.exists():
        return folder
    if "/" not in dataset_id:
        raise InputError(f"{dataset_id} is no file, no D4RL id and no local Minari dataset")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            minari.download_dataset(dataset_id)
    except Exception as error:  # each of Minari's remotes raises its own client's errors
        raise InputError(
            f"{dataset_id} is no file, and Minari could not download it "
            f"({' '.join(str(error).split())}); put its data folder in {folder}"
        ) from None
    return folder


def read(folder: Path) -> dict[str, Any]:
    if (folder / "data").is_dir():
        folder /= "data"
    if not (folder / "metadata.json").is_file():
        raise InputError("not a Minari dataset: the folder has no data/metadata.json")
    metadata = json.loads((folder / "metadata.json").read_text(encoding="utf-8"))
    # Without them Minari would run whichever entry point the file names, to find them out.
    if not {"observation_space", "action_space"} <= set(metadata):
        raise InputError("its metadata.json does not declare the observation and action spaces")

    source = minari.MinariDataset(folder)
    declared = declared_by(source.observation_space, source.action_space)
    episodes = [_read_episode(episode) for episode in source.iterate_episodes() if len(episode)]
    if not episodes:
        raise InputError("it holds no episodes")
    log = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    if provenance.KEY in metadata:
        return log | provenance.parse(metadata[provenance.KEY])
    if source.env_spec:
        declared["env_id"] = source.env_spec.id
    # Scores from a separate evaluation set-up would mislead in the environment that the id makes.
    if {"ref_min_score", "ref_max_score"} <= set(metadata) and not metadata.get("eval_env_spec"):
        declared["reference_returns"] = (metadata["ref_min_score"], metadata["ref_max_score"])
    return log | declared


def write(data: Dataset, folder: Path) -> None:
    states = provenance.as_numbers(data.observations, data.state_space)
    successors = provenance.as_numbers(data.next_observations, data.state_space)
    actions = provenance.as_numbers(data.actions, data.action_space)
    stops = [*data.episode_starts[1:], len(data)]
    episodes = (
        EpisodeBuffer(
            observations=np.concatenate([states[start:stop], successors[stop - 1 : stop]]),
            actions=actions[start:stop],
            rewards=data.rewards[start:stop].tolist(),
            terminations=data.terminated[start:stop].tolist(),
            truncations=data.truncated[start:stop].tolist(),
        )
        for start, stop in zip(data.episode_starts, stops, strict=True)
    )
    metadata: dict[str, Any] = {
        "dataset_id": folder.name if re.search(r"-v\d+$", folder.name) else f"{folder.name}-v0",
        "minari_version": minari.__version__,
        provenance.KEY: provenance.dump(data),
    }
    if data.reference_returns:
        metadata["ref_min_score"], metadata["ref_max_score"] = data.reference_returns

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        partial = Path(scratch).resolve() / folder.name
        partial.mkdir()
        storage = MinariStorage.new(
            partial / "data",
            _gym_space(data.state_space, bounded=False),
            _gym_space(data.action_space, bounded=True),
            _env_spec(data),
        )
        storage.update_episodes(episodes)
        storage.update_metadata(metadata)
        partial.replace(folder)


def _read_episode(episode: minari.EpisodeData) -> dict[str, np.ndarray]:
    states, _ = flatten(episode.observations)
    return {
        "observations": states[:-1],
        "next_observations": states[1:],
        "actions": flatten(episode.actions)[0],
        "rewards": episode.rewards,
        "terminated": episode.terminations,
        "episode_ends": np.arange(len(episode)) == len(episode) - 1,
    }


def _gym_space(space: Space, bounded: bool) -> gymnasium.Space:
    if isinstance(space, Continuous):
        if not bounded:
            return gymnasium.spaces.Box(-np.inf, np.inf, (space.size,))
        return gymnasium.spaces.Box(*np.array([space.low, space.high], np.float32))
    labels = np.array(space.labels)
    low, high = labels.min(axis=0), labels.max(axis=0)
    if labels.dtype.kind not in "iu":
        return gymnasium.spaces.Box(np.float64(low), np.float64(high), labels.shape[1:], np.float64)
    if labels.ndim == 1:
        return gymnasium.spaces.Discrete(high - low + 1, start=low)
    return gymnasium.spaces.MultiDiscrete(high - low + 1, start=low)


def _env_spec(data: Dataset) -> gymnasium.envs.registration.EnvSpec | None:
    spec = gymnasium.registry.get((data.env_id or "").rpartition(":")[2])
    if spec is None or not isinstance(spec.entry_point, str):
        return None
    options = env_options(spec.id, data.reference_returns)
    step_limit = options.pop("max_episode_steps", spec.max_episode_steps)
    return dataclasses.replace(spec, max_episode_steps=step_limit, kwargs=spec.kwargs | options)
