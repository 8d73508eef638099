import json
import tracemalloc

import numpy as np
import pytest

from chary.core.dataset import Dataset
from chary.core.errors import InputError


def with_actions(actions, **options):
    rows = len(actions)
    return Dataset.from_arrays(np.zeros(rows), actions, np.zeros(rows), np.ones(rows), **options)


def noisy_arrays(rows=200):
    generator = np.random.default_rng(0)
    shapes = {"observations": (rows, 3), "actions": (rows, 2), "rewards": (rows, 1)}
    return {name: generator.normal(20, 5, shape) for name, shape in shapes.items()}


def test_round_floats_are_continuous_unless_overridden():
    space = with_actions([20.0, 30.0, 40.0]).action_space
    assert (space.kind, space.low, space.high) == ("continuous", (20,), (40,))
    assert with_actions([20.0, 40.0], action_kind="discrete").action_space.labels == (20, 40)
    assert with_actions([20, 40], action_kind="continuous").action_space.high == (40,)


@pytest.mark.parametrize(
    ("actions", "labels"),
    [
        (np.array([3, 0, 2, 3]), (0, 2, 3)),
        (np.array([[3], [0]], np.uint8), (0, 3)),
        (np.array([True, False]), (False, True)),
        (np.array(["on", "off"]), ("off", "on")),
        ([1, "1", np.int64(2)], ("1", 1, 2)),
    ],
)
def test_only_the_logged_labels_come_back_as_plain_values(actions, labels):
    data = with_actions(actions)
    assert repr(data.action_space.labels) == repr(labels)
    returned = data.action_space.from_positions(data.actions).tolist()
    assert returned == np.array(actions, object).ravel().tolist()
    assert json.loads(json.dumps(data.describe()))["action_labels"] == list(labels)


def test_state_labels_cover_next_states_and_are_tuples_across_columns():
    arrays = ([[1, 0], [0, 5]], [0, 1], [0, 0])
    successors = [[0, 5], [7, 7]]
    assert Dataset.from_arrays(*arrays).state_space.kind == "continuous"
    data = Dataset.from_arrays(*arrays, next_observations=successors, state_kind="discrete")
    assert data.state_space.labels == ((0, 5), (1, 0), (7, 7))
    assert (data.observations.tolist(), data.next_observations.tolist()) == ([1, 0], [0, 2])


def test_dictionary_observations_have_a_stable_order():
    parts = {"speed": [[1.0, 2], [3, 4]], "angle": [5.0, 6]}
    data = Dataset.from_arrays(parts, [0, 1], [0, 0])
    assert data.state_space.names == ("angle", "speed_0", "speed_1")
    assert data.observations.tolist() == [[5, 1, 2]]


def test_limits_hold_against_actions_outside_them():
    data = with_actions(
        [[-1.0, 0], [1, 3], [50, 9]], action_names=["a", "b"], limits={"a": (-1, 1)}
    )
    assert data.describe()["action_limits"] == {"a": [-1, 1], "b": [0, 9]}
    assert data.describe()["rows_outside_limits"] == 1
    assert data.action_space.to_unit(data.actions)[:, 0].tolist() == [-1, 1, 1]
    assert data.with_limits((0, np.inf)).action_space.high == (1, 9)


def test_a_constant_action_comes_back():
    space = with_actions([2.5, 2.5]).action_space
    assert space.from_unit(np.array([[-1], [0.3]])).tolist() == [[2.5], [2.5]]


@pytest.mark.parametrize(
    ("actions", "limits", "message"),
    [
        ([0.0], {"valve": (0, 1)}, "limits name valve, but the actions are action"),
        ([0.0], (1, 0), "from low to high"),
        ([0.0], ([0, 0], [1, 1]), "for 1 actions"),
        ([0], (0, 1), "need continuous actions"),
    ],
)
def test_bad_limits_are_refused(actions, limits, message):
    with pytest.raises(InputError, match=message):
        with_actions(actions, limits=limits)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300, 1e30, 2**31 - 1, -9999, -999.9, 65535])
@pytest.mark.parametrize(
    ("array", "column"),
    [("observations", "state_2"), ("actions", "action_1"), ("rewards", "reward")],
)
def test_a_bad_cell_is_named(array, column, value):
    arrays = noisy_arrays()
    arrays[array][17, -1] = value
    with pytest.raises(InputError, match=f"{array}: row 17, column {column} is"):
        Dataset.from_arrays(**arrays)


def test_codes_are_found_when_common_and_can_be_allowed():
    arrays = noisy_arrays()
    arrays["observations"][20:, 0] = -9999
    with pytest.raises(InputError, match=r"row 20, column state_0 is -9999.0 \(and 179 more"):
        Dataset.from_arrays(**arrays)
    assert Dataset.from_arrays(**arrays, allow_extremes=True).state_space.low[0] == -9999


@pytest.mark.parametrize("actions", [["on", None], [1.5, "error"], [1, -9999]])
def test_a_gap_among_labels_or_a_word_among_numbers_is_named(actions):
    with pytest.raises(InputError, match="row 1, column action is"):
        with_actions(actions)


@pytest.mark.parametrize("usual", [0, -1e-4, 1])
@pytest.mark.parametrize("rare", [-100, -1000, -10_000, 1e6])
def test_sparse_rewards_and_penalties_raise_no_alarm(usual, rare):
    rewards = np.where(np.arange(200) == 5, rare, usual)
    assert Dataset.from_arrays(**noisy_arrays() | {"rewards": rewards}).rewards[5] == rare


def test_large_units_and_counters_raise_no_alarm():
    counter = np.arange(-12_000.0, 70_000)
    states = np.column_stack([counter, counter + 1.7e9])
    assert len(Dataset.from_arrays(states, counter, counter)) == len(counter) - 1


def test_memory_stays_under_twice_the_arrays():
    values = np.random.default_rng(0).random((200_000, 15), np.float32)
    arrays = [values[:, :11].copy(), values[:, 11:14].copy(), values[:, 14].copy()]
    arrays.append(arrays[2] < 0.01)
    tracemalloc.start()
    Dataset.from_arrays(*arrays)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * sum(array.nbytes for array in arrays)
