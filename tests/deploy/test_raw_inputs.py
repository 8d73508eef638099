"""A table's policy takes raw columns, answers in the user's terms and knows where its data ends."""

import jax
import numpy as np
import pandas as pd
import pytest
from plant_logs import load, plant, untrained

import chary
from chary import InputError
from chary.runs.tensors import save_part

LOG = plant(200)
SOUTH = LOG[LOG.unit == "Süd"]


@pytest.fixture(scope="module")
def policy():
    return untrained(load(LOG, state=["temp", "pressure"]))


@pytest.fixture(scope="module")
def mixed():
    """A valve that moves by at most 5, a mode and a pump, on three rows of history."""
    data = load(LOG, action=["valve", "mode", "pump"], history=3, max_change={"valve": 5})
    return data, untrained(data)


def test_columns_are_matched_by_name_or_given_in_order(policy):
    rows = LOG[:7]
    expected = policy.act(rows[["temp", "outdoor"]].to_numpy())
    assert expected.shape == (7, 1) and np.ptp(expected) > 1
    for given in (
        rows.iloc[:, ::-1].rename(columns=str.upper),
        rows[["temp", "pressure", "outdoor"]].to_numpy(),
        rows.to_dict("records"),
        rows.assign(pressure=2.49),
        rows.drop(columns="pressure"),
    ):
        np.testing.assert_array_equal(policy.act(given), expected)
    np.testing.assert_allclose(policy.act(rows.iloc[3]), expected[3], rtol=1e-5)


def test_a_constant_action_comes_back():
    policy = untrained(load(LOG.assign(fan=2.49), action=["valve", "fan"]))
    assert (policy.act(LOG[:7])[:, 1] == 2.49).all()


def test_only_logged_labels_come_back():
    policy = untrained(load(LOG.assign(valve=[0, 2, 3, 3] * 100)))
    assert set(policy.act(LOG[:7]).tolist()) <= {0, 2, 3}


def test_doubtful_rows_are_flagged(policy):
    rows = pd.DataFrame(
        {"temp": [19.5, None, -999, "Bad", 1e30, 67.1, 17.0], "outdoor": [5, 5, 5, 5, 5, 41, 14]}
    )
    predicted = policy.predict(rows)
    # The last row's values were each logged, but never together.
    assert predicted["within_data"].tolist() == [True] + [False] * 6
    assert np.isnan(predicted["valve"]).tolist() == [False, True, True, True, True, False, False]
    with pytest.raises(InputError, match="row 0, column temp is '-999'"):
        policy.act({"temp": -999, "outdoor": 5})
    with pytest.warns(UserWarning, match="outside the data"):
        policy.act({"temp": 67.1, "outdoor": 41})


def test_the_data_and_more_of_its_kind_lie_within(policy, mixed):
    for data, own in ((load(LOG), policy), mixed):
        contains = jax.jit(lambda support, states: support.contains(states))
        assert contains(own.support, data.observations).mean() >= 0.99
    assert policy.predict(plant(200, seed=1))["within_data"].mean() >= 0.97


def test_history_is_the_last_rows_with_their_actions(mixed):
    data, policy = mixed
    rows = SOUTH[:3].astype(object)
    rows.loc[rows.index[-1], ["valve", "mode", "pump"]] = None
    valve, mode, pump = policy.act(rows)
    assert (type(mode), type(pump)) == (str, bool)
    chosen = policy.choose(data.observations)[0]
    assert [valve, pump] == pytest.approx(chosen[[0, 4]], abs=1e-3)
    assert chosen[1:4].tolist() == [mode == label for label in ("day", "eco", "night")]

    array = rows[["temp", "outdoor", "valve", "mode", "pump"]].to_numpy()
    for given in (array, rows[::-1], rows.drop(columns=["time", "unit"])):
        assert policy.act(given).tolist() == [valve, mode, pump]
    assert policy.act(array[None]).tolist() == [[valve, mode, pump]]
    for given, cause in (
        (rows[:2], "last 3 rows"),
        (SOUTH.iloc[[0, 1, 5]], "no gap"),
        (LOG[:6], "one unit"),
        (rows.assign(mode="away"), "'away', which never appears"),
    ):
        with pytest.raises(InputError, match=cause):
            policy.act(given)


def test_predict_follows_units_time_and_gaps_and_keeps_to_the_cap(mixed):
    _, policy = mixed
    rows = LOG.drop(101).sample(frac=1, random_state=0)
    predicted = pd.DataFrame(policy.predict(rows), rows.index).sort_index()
    assert predicted.index[predicted.valve.isna()].tolist() == [0, 1, 2, 3, 103, 105]
    moves = (predicted.valve - LOG.valve.shift(2)).abs()
    assert moves.max() == pytest.approx(5, abs=1e-4)
    assert predicted.valve[9] == pytest.approx(policy.act(SOUTH[:5])[0], abs=1e-3)
    faster = SOUTH.assign(time=pd.date_range("2024", periods=200, freq="min"))
    with pytest.raises(InputError, match=r"60 s apart.*3600 s"):
        policy.predict(faster)


def test_a_saved_policy_needs_nothing_else(mixed, tmp_path):
    data, policy = mixed
    save_part(tmp_path / "policy.safetensors", policy)
    loaded = chary.load_policy(tmp_path / "policy.safetensors")
    assert pd.DataFrame(loaded.predict(LOG)).equals(pd.DataFrame(policy.predict(LOG)))
    assert chary.load_dataset(LOG, like=loaded).fingerprint == data.fingerprint


def test_new_data_is_read_like_the_policys_own():
    options = {"state": ["temp", "mode"], "action": "pump"}
    policy = untrained(load(LOG, **options))
    later = plant(seed=1).assign(outdoor=3.0).replace({"mode": {"eco": "day"}})
    with pytest.raises(InputError, match=r"differ in the state's columns.*like=policy"):
        policy.check_encoding(load(later, **options))
    later.loc[50, "mode"] = "away"
    data = chary.load_dataset(later, like=policy)
    policy.check_encoding(data)
    assert data.dropped["a label that the policy never saw"] == 1
    assert policy.choose(data.observations).shape == data.actions.shape


def test_arrays_are_read_like_the_policys_own(tmp_path):
    states = np.arange(6.0)
    policy = untrained(chary.Dataset.from_arrays(states, [0, 2, 3] * 2, states))
    np.savez(tmp_path / "new.npz", observations=states, actions=[3, 2] * 3, rewards=states)
    with pytest.raises(InputError, match="the labels of action"):
        policy.check_encoding(chary.load_dataset(tmp_path / "new.npz"))
    data = chary.load_dataset(tmp_path / "new.npz", like=policy)
    policy.check_encoding(data)
    assert data.actions[:2].tolist() == [2, 1]
