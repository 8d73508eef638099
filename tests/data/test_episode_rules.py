import numpy as np
import pytest

from chary.core.dataset import ARRAY_FIELDS, Dataset
from chary.core.errors import InputError


def log(states, **options):
    return Dataset.from_arrays(
        np.array(states, float), np.zeros(len(states)), np.ones(len(states)), **options
    )


def steps(data):
    """The state pairs that a dynamics model may learn from."""
    pairs = np.hstack([data.observations, data.next_observations])
    return [tuple(pair) for pair in pairs[data.has_successor].tolist()]


@pytest.mark.parametrize("stored", [False, True])
def test_a_time_limit_is_not_an_ending(stored):
    states = np.arange(20) % 5
    data = log(states, truncated=states == 4, next_observations=states + 1.0 if stored else None)
    assert not data.terminated.any()
    assert data.has_successor.all()
    assert data.episode_returns.tolist() == [5] * 4


def test_both_flags_make_an_ending_and_the_callers_arrays_are_untouched():
    states = np.arange(3, dtype=np.float32)[:, None]
    given = [states, states + 5, np.ones(3, np.float32), states == 2, states == 2]
    successors = states + 1
    before = [array.copy() for array in (*given, successors)]
    data = Dataset.from_arrays(*given, next_observations=successors)
    assert data.terminated.tolist() == [False, False, True]
    assert not data.truncated.any()
    for array, copy in zip((*given, successors), before, strict=True):
        np.testing.assert_array_equal(array, copy)
        assert not any(np.shares_memory(array, getattr(data, name)) for name in ARRAY_FIELDS)


@pytest.mark.parametrize(("flag", "kept"), [("terminated", 6), ("truncated", 4)])
def test_no_step_joins_two_episodes(flag, kept):
    data = log([0, 1, 2, 100, 101, 102], **{flag: [0, 0, 1, 0, 0, 1]})
    assert steps(data) == [(0, 1), (1, 2), (100, 101), (101, 102)]
    assert len(data) == kept == 6 - sum(data.dropped.values())


def test_successors_paired_by_row_order_do_not_join_episodes():
    data = log([0, 1, 100], terminated=[0, 1, 1], next_observations=[1.0, 100, 101])
    assert steps(data) == [(0, 1), (100, 101)]
    assert data.next_observations[1] == data.observations[1]


def test_stored_successors_reveal_an_unflagged_break():
    data = log([0, 1, 100, 101], next_observations=[1.0, 2, 101, 102])
    assert data.episode_starts.tolist() == [0, 2]
    assert len(steps(data)) == 4


def test_endings_in_a_row_are_one_step_episodes():
    data = log(range(4), terminated=[1, 1, 0, 1])
    assert len(data) == 4
    assert data.episode_starts.tolist() == [0, 1, 2]
    assert data.episode_returns.tolist() == [1, 1, 2]


@pytest.mark.parametrize(("ending", "starts"), [(999, [0, 1000]), (None, [0])])
def test_an_unflagged_tail_is_one_cut_off_episode(ending, starts):
    data = log(np.arange(3000) / 10, terminated=np.arange(3000) == ending)
    assert len(data) == 2999
    assert data.episode_starts.tolist() == starts
    assert data.truncated.nonzero()[0].tolist() == [2998]


def test_shapes_and_types_do_not_change_the_dataset():
    states, flags = np.arange(6, dtype=np.float32), np.array([0, 0, 1, 0, 0, 1], bool)
    clean = Dataset.from_arrays(states, states, states, flags)
    column = states.astype(float)[:, None]
    untidy = Dataset.from_arrays(column, column.tolist(), column, flags.astype(float)[:, None])
    assert untidy.fingerprint == clean.fingerprint
    assert untidy.rewards.shape == (6,)
    assert Dataset.from_arrays(states, states, states + 1, flags).fingerprint != clean.fingerprint


def test_rows_after_an_episodes_first_ending_are_left_out_and_counted():
    data = log(range(8), terminated=[0, 1, 0, 1, 0, 1, 1, 0], episode_ends=[0, 0, 0, 1, 0, 0, 0, 1])
    assert data.observations.ravel().tolist() == [0, 1, 4, 5]
    assert data.dropped == {"after the episode's ending": 4}


@pytest.mark.parametrize("seed", range(20))
def test_any_flags_give_whole_episodes(seed):
    terminated, truncated, ends = np.random.default_rng(seed).random((3, 60)) < 0.2
    data = log(range(60), terminated=terminated, truncated=truncated, episode_ends=ends)
    inside = ~(data.terminated | data.truncated)
    assert not inside[-1]
    assert not (data.terminated & data.truncated).any()
    np.testing.assert_array_equal(
        data.next_observations[inside], data.observations[1:][inside[:-1]]
    )
    assert not any((terminated | truncated | ends)[int(state)] for state, _ in steps(data))
    assert len(data) + sum(data.dropped.values()) == 60


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (([0.0, 1, 2], [0.0, 1], [0, 1, 2]), "observations 3, actions 2, rewards 3"),
        (([0.0, 1], [0.0, 1], [0, 1], [0]), "terminated 1"),
        (([0.0, 1], [0.0, 1], [0, 1], [0, 2]), "row 1 is 2"),
        (([0.0, 1], [0.0, 1], [[0, 1], [0, 1]]), "one number a row"),
        (([[0.0], [1, 2]], [0.0, 1], [0, 1]), "rows of observations differ"),
        ((np.zeros((2, 3, 3)), [0.0, 1], [0, 1]), r"not \(2, 3, 3\)"),
        (([], [], []), "no rows"),
        (([0.0], [0.0], [0]), "no transition"),
    ],
)
def test_unusable_arrays_are_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(*arrays)
