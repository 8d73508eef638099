"""A study's datasets, by names such as `hopper-medium`: given, downloaded or regenerated."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.data import load_dataset, save_dataset
from chary.data.d4rl_catalogue import PATHS, TASKS
from chary.data.recipes import mix, take_episodes
from chary.simulation import collect
from chary.studies.scored import pointmaze
from chary.training.online import collect_online

ADROIT = ("pen", "door", "hammer", "relocate")
_REGENERATED = "regenerated"


@dataclass
class Sources:
    given: dict[str, str]
    """A path or an id for some names."""
    policies: Path | None
    """With behaviour policies, the other datasets are regenerated; without, they are D4RL's."""
    rows: int
    """The length of a regenerated dataset."""
    folder: Path
    _loaded: dict[str, Dataset] = field(default_factory=dict)

    @property
    def origins(self) -> str:
        """Where the datasets read so far came from."""
        return " + ".join(dict.fromkeys(map(self._origin, self._loaded)))

    def _origin(self, name: str) -> str:
        if name in self.given:
            return self.given[name]
        if name in pointmaze.MAZES:
            return _REGENERATED
        task = name.partition("-")[0]
        # The papers used the first version of Adroit's data.
        d4rl_id = f"{name}-v0" if task in ADROIT else f"{name}-v2"
        if d4rl_id not in PATHS or TASKS[task].env_id is None:
            raise InputError(f"there is no data for {name!r}; give it as --data {name}=PATH")
        return _REGENERATED if self.policies else d4rl_id

    def __getitem__(self, name: str) -> Dataset:
        if name not in self._loaded:
            origin = self._origin(name)
            data = load_dataset(self._file(name) if origin == _REGENERATED else origin)
            if data.env_id is None:
                raise InputError(f"{origin} names no environment in which to score a policy")
            self._loaded[name] = data
        return self._loaded[name]

    def _file(self, name: str) -> Path:
        path = self.folder / f"{name}-{self.rows}.hdf5"
        if not path.exists():
            save_dataset(self._regenerate(name), path)
        return path

    def _regenerate(self, name: str) -> Dataset:
        if name in pointmaze.MAZES:
            return pointmaze.wander(name, self.rows)
        task, _, level = name.partition("-")
        env_id = TASKS[task].env_id
        assert env_id and self.policies
        match level:
            case "random":
                return collect(env_id, "random", self.rows)
            case "medium-expert":
                return mix(self[f"{task}-medium"], self[f"{task}-expert"])
            case "medium-replay":
                medium_return = self[f"{task}-medium"].episode_returns.mean()
                return collect_online(env_id, self.rows, stop_return=medium_return).data
        return collect(env_id, self.policies / f"{task}_{level}.npz", self.rows)


def thinned(data: Dataset, most_rows: int | None) -> Dataset:
    """Whole episodes from all over the data, since its first ones may be of one kind alone."""
    if most_rows is None or len(data) <= most_rows:
        return data
    lengths = data.episode_lengths
    order = np.random.default_rng(0).permutation(len(lengths))
    count = max(1, int(np.searchsorted(lengths[order].cumsum(), most_rows, side="right")))
    return take_episodes(data, np.sort(order[:count]))
