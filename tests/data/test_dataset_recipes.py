import numpy as np
import pytest

from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.data import add_noise_episodes, mix, take_episodes


def episodes(lengths, reward=1, **options):
    rows = np.arange(sum(lengths), dtype=float)
    endings = np.isin(rows, np.cumsum(lengths) - 1)
    return Dataset.from_arrays(rows, rows, np.full(len(rows), reward), endings, **options)


def test_taking_episodes_keeps_the_limits_and_narrows_the_state_range():
    data = episodes([2, 3, 1], env_id="Toy-v0")
    first = take_episodes(data, 2)
    assert first.episode_returns.tolist() == [2, 3]
    assert (first.state_space.high, first.action_space.high, first.env_id) == ((4,), (5,), "Toy-v0")
    assert take_episodes(data, [2, 0]).observations.ravel().tolist() == [5, 0, 1]


@pytest.mark.parametrize("asked", [0, 4, [3], [-1], [0.5]])
def test_taking_absent_episodes_is_refused(asked):
    with pytest.raises(InputError, match="a dataset of 3 episodes"):
        take_episodes(episodes([2, 3, 1]), asked)


def test_mixing_widens_the_limits_and_keeps_only_a_shared_environment():
    data = mix(episodes([2], limits=(-1, 1), env_id="A-v0"), episodes([3], env_id="B-v0"))
    assert data.episode_starts.tolist() == [0, 2]
    assert (data.action_space.low, data.action_space.high, data.env_id) == ((-1,), (2,), None)


def test_mixing_merges_labels():
    first = Dataset.from_arrays([[0, 1]], ["up"], [0], [1], state_kind="discrete")
    second = Dataset.from_arrays([[0, 0]], ["down"], [0], [1], state_kind="discrete")
    data = mix(first, second)
    assert data.action_space.from_positions(data.actions).tolist() == ["up", "down"]
    assert data.state_space.from_positions(data.observations).tolist() == [(0, 1), (0, 0)]
    with pytest.raises(InputError, match="cannot mix"):
        mix(first, episodes([2]))


def test_noise_episodes_follow_fifty_medium_ones():
    medium, random = episodes([4] * 60), episodes([2, 1, 3, 2], reward=-1)
    assert add_noise_episodes(medium, random, 0).episode_returns.tolist() == [4] * 50
    assert add_noise_episodes(medium, random, 3).episode_returns.tolist() == [4] * 50 + [-2, -1, -3]
    endless = add_noise_episodes(medium, random, 3, drop_endings=True)
    assert endless.episode_returns.tolist() == [3] * 50 + [-1, -2]
    assert not endless.terminated.any()
    assert endless.has_successor.all()
    assert endless.truncated[-1]
