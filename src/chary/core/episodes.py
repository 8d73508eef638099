"""Deciding which logged rows are transitions, and where their episodes end."""

from typing import NamedTuple

import numpy as np

from chary.core.errors import InputError

LATE = "after the episode's ending"
CUT_OFF = "last row of a cut-off episode, with no next state"


class Episodes(NamedTuple):
    rows: np.ndarray
    """The source's rows that are kept. The flags have one entry for each."""
    terminated: np.ndarray
    truncated: np.ndarray
    dropped: dict[str, int]


def split_episodes(terminated: np.ndarray, ends: np.ndarray, successors_stored: bool) -> Episodes:
    """`ends` marks the last row of each recorded episode, and the log's last row is one too."""
    ends = np.append(ends[:-1], True)
    late = after_first_ending(terminated, ends)
    cut_off = ends & ~terminated & ~late
    dropped = {LATE: int(late.sum())}
    keep = ~late
    if not successors_stored:
        dropped[CUT_OFF] = int(cut_off.sum())
        keep &= ~cut_off
        cut_off = np.append(cut_off[1:], False) & ~terminated
    if not keep.any():
        raise InputError(
            "the data holds no transition: every episode is a single row with no next state"
        )
    dropped = {reason: count for reason, count in dropped.items() if count}
    return Episodes(np.flatnonzero(keep), terminated[keep], cut_off[keep], dropped)


def after_first_ending(terminated: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A row is late if the last flag before it is an ending that did not close its episode."""
    flagged = np.flatnonzero((terminated | ends)[:-1])
    stretches = np.diff(flagged, prepend=-1, append=len(ends) - 1)
    return np.repeat(np.append(False, ~ends[flagged]), stretches)
