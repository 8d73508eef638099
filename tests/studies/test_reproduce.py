"""`chary reproduce`, at sizes that take seconds."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from chary import tabular
from chary.algorithms.exact import SOLVERS
from chary.cli import main
from chary.studies import sepsis

DYNAMICS = Path(__file__).parents[3] / "shared/data/icu-sepsis/dynamics.npz"


def reproduce(name, out, options, figures):
    assert main(["reproduce", name, "--out", str(out), *options]) == 0
    assert sorted(path.stem for path in out.glob("*.png")) == figures
    with (out / "table.csv").open() as file:
        return list(csv.DictReader(file)), json.loads((out / "results.json").read_text())


def test_gridworld(tmp_path):
    options = ["--seeds", "1", "--episodes", "30", "--expert-episodes", "100"]
    table, raw = reproduce("gridworld", tmp_path, options, ["figure-4", "figure-5", "figure-6"])
    assert len(table) == 12 and raw["episodes"] == [20, 30]
    estimates = np.array(raw["estimate"])
    assert (estimates >= estimates[..., :1] - 1e-6).all()
    assert np.max(raw["true_value"]) <= raw["optimal_value"] + 1e-6


def test_random_mdp_owes_most_of_its_effect_to_the_noise(tmp_path, capsys):
    table, _ = reproduce("random-mdp", tmp_path, ["--mdps", "5", "--json"], ["figure-1"])
    assert len(json.loads(capsys.readouterr().out)["table"]) == len(table) == 18
    gains = np.array([float(row["error_at_0.95"]) - float(row["error_at_best"]) for row in table])
    assert gains[:9].mean() > 2 * gains[9:].mean() > 0


def test_sepsis_finds_the_package_without_running_it(tmp_path, monkeypatch):
    assets = tmp_path / "icu_sepsis" / "envs" / "assets"
    assets.mkdir(parents=True)
    (tmp_path / "icu_sepsis" / "__init__.py").write_text("raise RuntimeError")
    # One patient state, then death and survival.
    transitions = np.tile([[0.5, 0.3, 0.2], [0.5, 0.1, 0.4]], (3, 1, 1))
    np.savez(
        assets / "dynamics.npz",
        tx_mat=transitions,
        r_mat=np.tile([0.0, 0, 1], (3, 2, 1)),
        d_0=[1.0, 0, 0],
        expert_policy=[[0.5, 0.5], [0, 0], [0, 0]],
    )
    monkeypatch.syspath_prepend(tmp_path)
    options = ["--episodes", "2000", "--seeds", "2"]
    table, raw = reproduce("sepsis", tmp_path / "out", options, ["survival"])
    assert [row["solver"] for row in table] == [solver.name for solver in SOLVERS]
    assert (raw["clinicians"], raw["optimum"]) == pytest.approx((0.6, 0.8))
    assert np.allclose(raw["survival"], 0.8) and np.max(raw["certificate"]) < 0.8


@pytest.mark.skipif(not DYNAMICS.exists(), reason="needs ICU-Sepsis")
def test_the_local_discount_beats_the_clinicians():
    truth, clinicians = sepsis.load(DYNAMICS)
    assert truth.start @ truth.evaluate(clinicians, 1) == pytest.approx(0.782, abs=5e-4)
    for episodes, least in (5_000, 0.782), (100_000, 0.85):
        model = tabular.Model(tabular.sample_log(truth, clinicians, episodes, sepsis.MAX_STEPS))
        actions = tabular.local_discount(model, 1).actions[: truth.states]
        assert truth.start @ truth.evaluate(actions, 1) > least


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["maze"], "choose from lookahead"),
        (["sepsis"], "--dynamics FILE"),
        (["sepsis", "--dynamics", __file__], "is not ICU-Sepsis's dynamics.npz"),
        (["gridworld", "--seeds", "0"], "seeds must be at least 1"),
    ],
)
def test_bad_input_exits_with_a_message(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "icu_sepsis", None)
    assert main(["reproduce", *arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err
