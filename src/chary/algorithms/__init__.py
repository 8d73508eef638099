"""Every algorithm, by name."""

import dataclasses

from chary.algorithms.iql import IQL
from chary.algorithms.lp_mdp import LPMDP, MOReL
from chary.algorithms.sac import SAC
from chary.algorithms.td3 import TD3BC, ReBRAC
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.core.method import Method

METHODS: tuple[type[Method], ...] = (LPMDP, MOReL, SAC, TD3BC, ReBRAC, IQL)


def variants(name: str) -> list[type[Method]]:
    """The classes that go by this name, each for its own kind of data."""
    if found := [kind for kind in METHODS if kind.name == name]:
        return found
    names = ", ".join(dict.fromkeys(kind.name for kind in METHODS))
    raise InputError(f"there is no algorithm {name!r}; choose from {names}")


def kind_for(name: str, data: Dataset) -> type[Method]:
    """The variant of an algorithm that takes this kind of state and action."""
    for kind in METHODS:
        if kind.name == name and kind.accepts(data):
            return kind
    able = ", ".join(kind.name for kind in METHODS if kind.accepts(data))
    raise InputError(
        f"{name} does not take {data.state_space.kind} states with {data.action_space.kind} "
        f"actions; use {f'one of {able}, or ' if able else ''}--state-kind or --action-kind "
        "to read the data otherwise"
    )


def variant_for(method: Method, data: Dataset) -> Method:
    """`method`, or its variant for this data with every setting that was changed."""
    if method.accepts(data):
        return method
    kind, defaults = kind_for(method.name, data), vars(type(method)())
    changed = {name: value for name, value in vars(method).items() if value != defaults[name]}
    if foreign := changed.keys() - {field.name for field in dataclasses.fields(kind)}:
        raise InputError(f"on this kind of data, {method.name} has no setting {min(foreign)}")
    return kind(**changed)
