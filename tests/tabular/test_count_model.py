"""Models from logs, their errors, and the environments that the logs come from."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from chary import tabular
from chary.core.dataset import Dataset
from chary.core.errors import InputError
from chary.tabular import END, Model


@pytest.fixture
def machine():
    return Dataset.from_arrays(
        ["new", "new", "worn", "new", "worn", "worn"],
        ["run", "run", "fix", "run", "run", "run"],
        [3.0, 1.0, -2.0, 1.0, 1.0, -9.0],
        terminated=[0, 0, 0, 0, 0, 1],
    )


def test_counts_probabilities_and_rewards(machine):
    model = Model(machine)
    new, worn = machine.state_space.to_positions(["new", "worn"])
    fix, run = machine.action_space.to_positions(["fix", "run"])
    transitions = model.transitions.toarray().reshape(4, 2, 4)
    assert transitions[new, run, [new, worn]] == pytest.approx([1 / 3, 2 / 3])
    assert transitions[worn, run, [worn, model.end]] == pytest.approx([0.5, 0.5])
    assert (model.visits[new, run], model.rewards[new, run]) == (3, pytest.approx(5 / 3))
    assert sorted(model.outcome_rewards[:2]) == [1, 3]
    assert not model.seen[new, fix] and model.rewards[new, fix] == model.floor == -9
    assert (model.start[new], model.lowest_return) == (1, -9)


def test_labels_of_any_kind_come_back():
    states = np.fromiter([("a", 1), ("b", 2), ("a", 1), ("b", 2)], object)
    log = Dataset.from_arrays(states, [7, 2, 2, 7], [1.0, 0.0, 0.0, 1.0], terminated=[1] * 4)
    model = Model(log)
    policy = model.policy(tabular.value_iteration(model, 0.9).actions)
    assert policy.act([("a", 1), ("b", 2)]).tolist() == [7, 7]
    assert tabular.certify(model, policy, 0.9).value == 0


def test_stated_successors_are_checked_against_the_log(machine):
    model = Model(machine, possible=lambda state, action: ["new", "worn", "scrapped", END])
    assert model.possible[:, [model.unlogged]].sum() == 3
    with pytest.raises(InputError, match="state 'worn' by action 'run' to END"):
        Model(machine, possible=lambda state, action: ["new", "worn"])


def test_unusable_logs_and_ranges_are_refused(machine):
    with pytest.raises(InputError, match=r"reward_range .* must hold the log's rewards, -9 to 3"):
        Model(machine, reward_range=(0, 5))
    with pytest.raises(InputError, match="continuous states"):
        Model(Dataset.from_arrays([0.5, 1.5], [0, 1], [0.0, 1.0]))
    many = np.arange(8000)
    with pytest.raises(InputError, match="more than 50,000,000 pairs"):
        Model(Dataset.from_arrays(many, many, np.zeros(8000)))


def test_total_variation_by_hand():
    truth = tabular.MDP([[[0.5, 0.25, 0.25]], [[1, 0, 0]], [[0, 0, 1]]], [[1], [1], [0]])
    model = Model(Dataset.from_arrays([0, 0, 0, 0], [0] * 4, [1.0] * 4, terminated=[0, 0, 0, 1]))
    # The log has (3/4, 0, 1/4), and lacks state 1 altogether.
    assert tabular.total_variation(model, truth)[0, 0] == pytest.approx(0.25)


@pytest.mark.parametrize("episodes", [20, 2000])
def test_the_estimated_error_is_near_the_true_one_on_average(episodes):
    truth = tabular.random_mdp(20, 3, 8)
    model = Model(tabular.sample_log(truth, np.full(truth.shape, 1 / 3), episodes, 50))
    ratio = (
        tabular.estimated_error(model)[:20].mean()
        / tabular.total_variation(model, truth)[:20].mean()
    )
    assert 0.7 < ratio < 1.5


def test_a_sampled_log_follows_its_episodes():
    log = tabular.sample_log(tabular.tree(), np.ones(8), episodes=2, steps=10)
    assert log.observations[[0, 1, 3, 4]].tolist() == [0, 2, 0, 2]
    assert log.terminated.tolist() == [False, False, True] * 2 and not log.truncated.any()
    assert (
        tabular.sample_log(tabular.tree(), np.ones(8), 2, 2).truncated.tolist() == [False, True] * 2
    )


def test_the_gridworld_slips_backwards_and_stops_at_walls():
    transitions = tabular.gridworld().transitions.toarray().reshape(100, 4, 100)
    assert transitions[11, 2, [21, 1]] == pytest.approx([0.8, 0.2])
    assert transitions[3, 1, [3, 2]] == pytest.approx([0.8, 0.2])
    assert tabular.gridworld().rewards[[0, 9, 90], 0].tolist() == [0.5, 50, 1]


@pytest.mark.parametrize(("name", "steps"), [("Gridworld", 200), ("Tree", 3), ("RandomMDP", 200)])
def test_environments_follow_the_gymnasium_api(name, steps):
    env = gymnasium.make(f"chary.tabular:{name}-v0")
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    assert [any(env.step(1)[2:4]) for _ in range(steps)] == [False] * (steps - 1) + [True]


def test_mnm_finds_the_better_state_and_logs_it_as_likelier_than_it_is():
    transitions = np.tile([[0.9, 0.1], [0.5, 0.5]], (2, 1, 1))
    truth = tabular.MDP(transitions, [[1, 1], [100, 100]])
    actions, log = tabular.mnm(truth, 0.5, episodes=100, learning_rate=0.1)
    assert actions.tolist() == [1, 1] and len(log) == 20_000
    assert log.next_observations[log.actions == 1].mean() > 0.7
