import numpy as np
import pandas as pd
import pytest
from problems import START, tiny, train, valve_log

import chary
from chary import InputError


@pytest.fixture(scope="module")
def policy():
    return train(tiny(chary.BC), valve_log(), steps=20).policy


def test_one_row_or_many(policy):
    assert policy.act(START).shape == (2,)
    assert policy.act([START]).shape == (1, 2)
    np.testing.assert_allclose(policy.act([START] * 7), [policy.act(START)] * 7, rtol=1e-6)


def test_a_table_is_matched_by_name(policy):
    rows = np.array([START, [1001, 30, 2.5]])
    frame = pd.DataFrame(rows, columns=policy.state_space.names).assign(note="x").iloc[:, ::-1]
    np.testing.assert_array_equal(policy.act(frame), policy.act(rows))
    np.testing.assert_array_equal(policy.act(frame.iloc[1]), policy.act(rows[1]))
    np.testing.assert_array_equal(policy.act(frame.iloc[1].to_dict()), policy.act(rows[1]))
    with pytest.raises(InputError, match="state_1"):
        policy.act(frame.drop(columns="state_1"))


@pytest.mark.parametrize(
    ("observations", "cause"),
    [([1, 2], "takes 3 numbers"), ([START, [1, np.nan, 1]], "row 1, column state_1"), ("a", "num")],
)
def test_unusable_observations_are_named(policy, observations, cause):
    with pytest.raises(InputError, match=cause):
        policy.act(observations)


def test_labels_go_in_and_come_out_through_a_saved_table(tmp_path):
    states = [("low", 1), ("high", 1)] * 100
    actions = ["fill", "fill", "wait", "wait"] * 50
    rewards = [1.0, 0.0, 0.0, 1.0] * 50
    data = chary.Dataset.from_arrays(states, actions, rewards)
    chary.train(chary.LPMDP(lookahead=2, discount=0.5), data, out=tmp_path)
    policy = chary.load_policy(tmp_path)
    assert policy.act(("low", 1)) == "fill"
    assert policy.act([("high", 1), ("low", 1)]).tolist() == ["wait", "fill"]
    assert chary.read_manifest(tmp_path)["settings"]["lookahead"] == 2
    with pytest.raises(InputError, match="never appears"):
        policy.act([("empty", 1)])
    with pytest.raises(InputError, match="has no setting hidden"):
        chary.train(chary.LPMDP(hidden=(8,)), data)


@pytest.mark.parametrize("count", [0, 3, 1024, 2500])
def test_any_number_of_rows(policy, count):
    rows = START + np.arange(count)[:, None] % 2
    expected = policy.act([START, START + 1])[np.arange(count) % 2]
    np.testing.assert_allclose(policy.act(rows), expected, rtol=1e-5)
