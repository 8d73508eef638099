"""The one form that logged data takes, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from chary.core.spaces import Space


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Transitions in the user's units, episode after episode.

    Continuous states and actions are float32 `[N, size]`. Discrete ones are int32 `[N]`,
    positions in their space's labels.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminated: np.ndarray
    """The action ended the task, so nothing follows."""
    truncated: np.ndarray
    """The last row of an episode that was cut off. Never set together with `terminated`."""
    has_successor: np.ndarray
    """False on an ending whose next state was not stored; `next_observations` repeats the state."""
    state_space: Space
    action_space: Space
    dropped: Mapping[str, int] = field(default_factory=dict)
    """Rows of the source that were left out, by reason."""
    env_id: str | None = None
    reference_returns: tuple[float, float] | None = None
    """The returns that score 0 and 100, where the source defines them."""

    def __len__(self) -> int:
        return len(self.rewards)
