import gymnasium
import numpy as np
import pytest

import chary
from chary.cli import main


class Dial(gymnasium.Env):
    """Set a dial from 0 to 100. One step later it pays, and 70 is best."""

    observation_space = gymnasium.spaces.Box(0, 1, (2,))
    action_space = gymnasium.spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        self.setting = None
        return np.zeros(2, np.float32), {}

    def step(self, action):
        if self.setting is not None:
            return np.ones(2, np.float32), -abs(self.setting - 70), True, False, {}
        self.setting = float(action[0])
        return np.array([1, self.setting / 100], np.float32), 0.0, False, False, {}


gymnasium.register("Dial-v0", Dial)


def test_online_sac_makes_replay_data_and_a_behaviour_policy(tmp_path):
    sizes = {"hidden": (32, 32), "batch_size": 64, "learning_rate": 3e-3, "actor_rate": 3e-3}
    data, behaviour = chary.collect_online("Dial-v0", steps=3000, **sizes)
    assert len(data) == 3000
    assert data.episode_returns[:50].mean() < -20
    assert data.episode_returns[-50:].mean() > -10

    behaviour.save(tmp_path / "dial.npz")
    settings = chary.collect("Dial-v0", tmp_path / "dial.npz", steps=400).actions[::2]
    assert settings.mean() == pytest.approx(70, abs=6)
    assert len(np.unique(settings)) > 150, "a behaviour policy samples its actions"

    medium = chary.collect_online("Dial-v0", steps=3000, stop_return=-12, **sizes).data
    assert len(medium) < 3000
    assert medium.episode_returns[-10:].mean() >= -12
    np.testing.assert_array_equal(medium.rewards, data.rewards[: len(medium)])


def test_the_command_writes_both_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "collect Dial-v0 --policy online-sac --steps 100 --out a.hdf5 --save-policy a.npz"
    assert main(command.split()) == 0
    assert len(chary.load_dataset("a.hdf5")) == 100
    assert len(chary.collect("Dial-v0", "a.npz", steps=6)) == 6
    assert main(["collect", "CartPole-v1", "--policy", "online-sac", "--out", "b.hdf5"]) == 2
