"""From a path or an id to a `Dataset`.

Each format's reader returns arguments for `Dataset.from_arrays`, which does all the checking.
"""

import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from chary.core.arrays import Limits
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.spaces import Kind
from chary.data import d3rlpy, d4rl, flat, minari_datasets
from chary.data.d4rl_catalogue import PATHS
from chary.data.download import fetch_d4rl

_MINARI_ID = re.compile(r"([\w-]+/)*[\w-]+-v\d+")


def load_dataset(
    source: str | os.PathLike[str],
    *,
    state_kind: Kind | None = None,
    action_kind: Kind | None = None,
    limits: Limits | None = None,
    allow_extremes: bool = False,
) -> Dataset:
    """Read a D4RL, d3rlpy or `.npz` file, a Minari folder, or a D4RL or Minari dataset id.

    The options override what the source declares; see `Dataset.from_arrays`.
    """
    path = _locate(source)
    with reading(path):
        log = _read(path)
        if action_kind == "discrete":
            log.pop("limits", None)
        given = {
            "state_kind": state_kind,
            "action_kind": action_kind,
            "allow_extremes": allow_extremes,
        }
        log.update((name, value) for name, value in given.items() if value)
        data = Dataset.from_arrays(**log)
    return data.with_limits(limits)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a bad file makes a library raise into one line that names the file."""
    try:
        if path.is_file() and not path.stat().st_size:
            raise InputError("the file is empty")
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (
        OSError,
        EOFError,
        LookupError,
        ValueError,
        TypeError,
        AssertionError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{path}: damaged, cut short or not laid out as expected ({cause})"
        ) from error


def _locate(source: str | os.PathLike[str]) -> Path:
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a dataset's source is a path or an id, not a {type(source).__name__}; "
            "for arrays use Dataset.from_arrays"
        )
    path = Path(source).expanduser()
    if path.exists():
        return path
    if isinstance(source, str):
        if source in PATHS:
            return fetch_d4rl(source)
        # A slip in a path below a real folder is not an id to look for on the network.
        if _MINARI_ID.fullmatch(source) and not Path(path.parts[0]).exists():
            return minari_datasets.locate(source)
    raise InputError(f"{source}: no such file or folder")


def _read(path: Path) -> dict[str, Any]:
    if path.is_dir():
        return minari_datasets.read(path)
    if path.name == "main_data.hdf5":
        return minari_datasets.read(path.parent)
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            return d3rlpy.read(file) if d3rlpy.recognises(file) else d4rl.read(file)
    if zipfile.is_zipfile(path):
        return flat.read_npz(path)
    raise InputError(
        "not a whole HDF5 or .npz file; Chary reads D4RL, Minari, d3rlpy and .npz datasets"
    )
