"""What a Gymnasium environment's spaces say about the data that it produces."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import create_empty_array

from chary.core.arrays import flatten
from chary.core.errors import InputError
from chary.core.spaces import Kind


def kind_of(space: Space) -> Kind:
    match space:
        case spaces.Box():
            return "continuous"
        case spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            return "discrete"
        case spaces.Dict() | spaces.Tuple():
            parts = space.values() if isinstance(space, spaces.Dict) else space
            return "continuous" if "continuous" in set(map(kind_of, parts)) else "discrete"
    raise InputError(f"Chary works with numbers and labels, not a {type(space).__name__} space")


def column_names(space: Space, prefix: str) -> tuple[str, ...]:
    keyed = isinstance(space, spaces.Dict)
    return flatten(create_empty_array(space, 1), "" if keyed else prefix)[1]


def declared_by(observation_space: Space, action_space: Space) -> dict[str, Any]:
    """The arguments of `Dataset.from_arrays` that follow from the two spaces."""
    declared: dict[str, Any] = {
        "state_kind": kind_of(observation_space),
        "action_kind": kind_of(action_space),
        "state_names": column_names(observation_space, "state"),
        "action_names": column_names(action_space, "action"),
    }
    if isinstance(action_space, spaces.Box):
        declared["limits"] = (np.ravel(action_space.low), np.ravel(action_space.high))
    return declared
