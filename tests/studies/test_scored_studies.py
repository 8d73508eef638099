"""The studies that score neural learners, at sizes that take seconds."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from problems import interrupt_after

import chary
from chary.algorithms.presets import PRESETS
from chary.cli import main
from chary.data.recipes import mix
from chary.studies import STUDIES
from chary.studies.scored.benchmark import Benchmark
from chary.studies.scored.cells import Cell, Measured
from chary.studies.scored.lookahead import _members_figure
from chary.studies.scored.sources import Sources, thinned

TINY = ["--steps", "20", "--width", "8", "--seeds", "2", "--episodes", "1", "--workers", "1"]


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    """100 episodes of ten rows."""
    data = chary.collect("Pendulum-v1", steps=1000)
    data = chary.Dataset.from_arrays(
        data.observations,
        data.actions,
        data.rewards,
        truncated=np.arange(1000) % 10 == 9,
        next_observations=data.next_observations,
        env_id="Pendulum-v1",
        reference_returns=(-2000, 0),
    )
    path = tmp_path_factory.mktemp("data") / "pendulum.hdf5"
    chary.save_dataset(data, path)
    return path


@pytest.fixture
def command(pendulum, tmp_path):
    """Pendulum stands in for every hopper dataset."""

    def command(name, *options, out=tmp_path):
        levels = STUDIES[name].levels or ["medium"]
        data = [f"hopper-{level}={pendulum}" for level in levels if name != "antmaze"]
        return main(["reproduce", name, "--out", str(out), *TINY, "--data", *data, *options])

    return command


def written(out):
    with (out / "table.csv").open() as file:
        table = list(csv.DictReader(file))
    cells = json.loads((out / "results.json").read_text())["cells"]
    return table, cells, sorted(path.stem for path in out.glob("*.png"))


def test_lookahead_reports_the_last_check_beside_the_best(command, tmp_path):
    assert (
        command("lookahead", "--only", "learner=lp-mdp", "K=1", "settings=published,defaults") == 0
    )
    table, cells, figures = written(tmp_path)
    assert figures == [f"hopper-medium-{name}" for name in ("figure-3", "figure-7", "scores")]
    assert [(row["settings"], row["paper"]) for row in table] == [
        ("published", "101.9"),
        ("defaults", ""),
    ]
    scores = np.array([[check["score"] for check in run] for run in cells[1]["checks"]])
    assert scores.shape == (2, 5)
    assert float(table[1]["score"]) == pytest.approx(scores[:, -1].mean())
    assert float(table[1]["best_check"]) == pytest.approx(scores.mean(0).max())
    assert float(table[1]["margin"]) == pytest.approx(12.706 * np.ptp(scores[:, -1]) / 2, 1e-3)

    policy = chary.load_policy(next(tmp_path.glob("runs/*/*defaults*seed=1")))
    true_return = chary.evaluate_in_env(policy, "Pendulum-v1", 1).mean_return
    assert scores[1, -1] == pytest.approx(100 + true_return / 20)


def test_noisy_data_resumes_to_the_same_results(command, tmp_path, monkeypatch):
    options = "noisy-data", "--only", "learner=td3-bc", "random=100"
    assert command(*options, out=tmp_path / "whole") == 0
    with monkeypatch.context() as patch:
        interrupt_after(8, patch)
        assert command(*options) == 130
    assert command(*options) == 0
    table, cells, figures = written(tmp_path)
    assert (table, cells, figures) == written(tmp_path / "whole")
    assert [(row["endings"], row["rows"], row["discount"], row["paper"]) for row in table] == [
        ("kept", "1500", "0.99", "1.5"),
        ("kept", "1500", "0.95", "46.3"),
        ("dropped", "1350", "0.99", "1.5"),
        ("dropped", "1350", "0.95", "46.3"),
    ]
    assert command(*options, "--episodes", "2") == 2


def test_discount_in_two_workers(command, tmp_path):
    assert command("discount", "--only", "medium=100", "discount=0.90", "--workers", "2") == 0
    table, cells, figures = written(tmp_path)
    assert [row["alpha"] for row in table] == ["2.5", "10.0"]
    assert [check["step"] for cell in cells for (check,) in cell["checks"]] == [20] * 4
    assert figures == ["hopper-figures-2-to-4"]


def test_pessimism(command, tmp_path):
    assert command("pessimism", "--tasks", "hopper-medium") == 0
    table, _, _ = written(tmp_path)
    assert [(row["discount"], row["paper"]) for row in table] == [("0.95", "22.4"), ("0.99", "7.1")]
    settings = chary.read_manifest(tmp_path / "runs/hopper-medium/discount=0.95,seed=0")["settings"]
    assert (settings["critics"], settings["layer_norm"], settings["hidden"]) == (10, False, [8, 8])


def test_local_discount(command, tmp_path):
    options = "--tasks", "hopper-medium", "--only", "pessimism=none,constant,local", "--rows", "500"
    assert command("local-discount", *options, "--seeds", "1") == 0
    table, _, _ = written(tmp_path)
    assert [row["pessimism"] for row in table] == ["none", "constant", "constant", "local"]
    assert {(row["rows"], row["margin"]) for row in table} == {("500", "")}
    assert len(list(tmp_path.glob("runs/*/model-*"))) == 1


def test_antmaze_names_its_stand_in(command, tmp_path):
    pytest.importorskip("gymnasium_robotics")
    assert command("antmaze", "--tasks", "pointmaze-umaze", "--rows", "3000") == 0
    table, _, _ = written(tmp_path)
    assert {(row["task"], row["data"]) for row in table} == {("pointmaze-umaze", "regenerated")}
    data = chary.load_dataset(*tmp_path.glob("data/*"))
    assert data.terminated.sum() > 5 and (data.rewards == data.terminated).all()
    run = tmp_path / "runs/pointmaze-umaze/discount=0.98,seed=0"
    evaluate = [sys.executable, "-m", "chary", "evaluate", run, "--episodes", "1", "--json"]
    assert json.loads(subprocess.check_output(evaluate))["step_cap"] == 300


@pytest.mark.parametrize("name", [n for n, kind in STUDIES.items() if issubclass(kind, Benchmark)])
def test_the_papers_scale_has_every_cell(name, pendulum):
    study = STUDIES[name](scale="paper")
    data = [chary.load_dataset(pendulum)] * (len(study.levels) or 1)
    cells = [cell for task in study.paper_tasks for cell in study.cells(task, data)]
    papers = [cell.paper for cell in cells if cell.paper is not None]
    expected = {"lookahead": 108, "noisy-data": 144, "pessimism": 28, "antmaze": 6}
    assert cells and len(papers) == expected.get(name, 0)
    if name == "lookahead":
        assert (sum(papers[::9]), sum(papers[1::9])) == pytest.approx((805.2, 721.1))
        assert cells[0].learner.threshold == PRESETS["lp-mdp"]["halfcheetah-random"]["threshold"]


def test_the_rule_alone_is_uncertain_more_often_at_a_lower_percentile(command, tmp_path):
    only = "settings=rule-99,rule-85", "K=0"
    assert command("lookahead", "--only", *only, "--checks", "1") == 0
    (high, low), cells, _ = written(tmp_path)
    assert float(high["uncertain"]) < float(low["uncertain"])
    assert [len(checks) for checks in cells[0]["checks"]] == [1, 1]


def test_members_that_run_away_are_drawn_up_to_there(pendulum):
    data, ensemble = chary.load_dataset(pendulum), chary.Ensemble(2, hidden=(4,), steps=1)
    model = chary.fit_model(data, ensemble)
    wild = replace(model.outcome_scaler, gain=model.outcome_scaler.gain * 1e-20)
    run = chary.train(chary.BC(hidden=(4,)), data, steps=1)
    run = replace(run, world_model=replace(model, outcome_scaler=wild))
    figure = _members_figure(Measured(Cell({}, data, None), [run], [], []))
    assert [len(line.get_ydata()) for line in figure.axes[0].lines] == [2, 2, 200]


def test_a_diverged_seed_never_raises_a_score(pendulum):
    checks = [[{"step": 1, "score": 50.0}, {"step": 2, "score": 60.0}], [{"step": 1, "score": 9.0}]]
    data = chary.load_dataset(pendulum)
    assert Measured(Cell({}, data, None), [], checks, [1, 2]).score == 30
    unscaled = Cell({}, replace(data, reference_returns=None), None)
    assert Measured(unscaled, [], checks, [1, 2]).scores[1, 1] == data.episode_returns.min() < 0


def test_thinning_keeps_both_halves_of_a_mixture():
    def log(reward):
        rows = np.arange(1000.0)
        return chary.Dataset.from_arrays(rows, rows, np.full(1000, reward), rows % 10 == 9)

    data = thinned(mix(log(0.0), log(1.0)), 505)
    assert len(data) == 500 and 0.3 < data.rewards.mean() < 0.7


def test_regenerating_every_kind_of_data(tmp_path):
    pytest.importorskip("mujoco")
    sources = Sources({}, tmp_path, 400, tmp_path, 1)
    _, behaviour = chary.collect_online("Hopper-v5", 400)
    for level in "medium", "expert":
        behaviour.save(tmp_path / f"hopper_{level}.npz")
    sizes = [len(sources.load(f"hopper-{n}")) for n in ("random", "medium-expert", "medium-replay")]
    assert sizes[:2] == [400, 800] and 0 < sizes[2] <= 400

    before = sources.load("hopper-medium").fingerprint
    replace(behaviour, activation="tanh").save(tmp_path / "hopper_medium.npz")
    assert sources.load("hopper-medium").fingerprint != before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tasks", "hopper-medium", "antmaze-umaze"], "--data antmaze-umaze=PATH"),
        (["--tasks", "hopper-medium", "pen-expert", "--policies", "."], "pen_expert.npz"),
        (["--tasks", "hopper-random"], "--data names hopper-medium, but the study reads"),
        (["--only", "learner"], "NAME=VALUE"),
        (["--only", "learner=iql"], "no row of the table has learner=iql"),
    ],
)
def test_bad_options_are_named(options, message, command, capsys):
    assert command("lookahead", *options) == 2
    assert message in capsys.readouterr().err
