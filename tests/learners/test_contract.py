"""What every neural learner promises. Each is compiled once, in one test, to keep this quick."""

import dataclasses
import json
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pytest
from problems import (
    BEST_VALVE,
    LABELS,
    LOGGED_VALVE,
    START,
    interrupt_after,
    switch_log,
    tiny,
    train,
    valve_log,
)

import chary
from chary.algorithms import LEARNERS
from chary.core import loop

STEPS = 1501
ROWS = START + np.random.default_rng(0).normal(size=(7, 3)) * [[[1, 30, 0]], [[1e4, 1e4, 1e4]]]
ROWS = ROWS.reshape(-1, 3)

ACT_IN_NEW_PROCESS = """
import json, sys, chary
for folder, rows in map(json.loads, sys.stdin):
    print(json.dumps(chary.load_policy(folder).act(rows).tolist()), flush=True)
"""


@pytest.fixture(scope="module")
def act_elsewhere():
    """Load a run and act, in a process that has trained nothing."""
    command = [sys.executable, "-c", ACT_IN_NEW_PROCESS]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:

        def act(folder, rows):
            print(json.dumps([str(folder), rows.tolist()]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield act


@pytest.mark.parametrize(
    ("kind", "actions"),
    [(kind, actions) for kind in LEARNERS for actions in kind.action_kinds],
    ids=lambda value: getattr(value, "name", value),
)
def test_contract(kind, actions, tmp_path, monkeypatch, act_elsewhere):
    log, learner = valve_log() if actions == "continuous" else switch_log(), tiny(kind)
    run = train(learner, log, steps=STEPS)
    compilations = loop.advance_each._cache_size()
    chosen = run.policy.decide(ROWS).action

    assert run.summary["steps"] == run.metrics[-1]["step"] == STEPS
    if actions == "continuous":
        valve = run.policy.act(START)[0]
        assert valve == pytest.approx(LOGGED_VALVE if kind is chary.BC else BEST_VALVE, abs=7)
        assert ((chosen[:, 0] >= 0) & (chosen[:, 0] <= 100)).all()
        assert (chosen[:, 1] == 3).all()
    else:
        assert run.policy.act(START) == ("idle" if kind is chary.BC else "run")
        assert set(chosen) <= set(LABELS)
    np.testing.assert_array_equal(run.policy.decide(ROWS - [0, 0, 0.01]).action, chosen)

    if learner.needs_model:
        assert (run.summary["rewards"], run.summary["endings"]) == ("learned", "learned")
        # Two steps remain from an episode's start, and one or two from any row.
        length = 1.5 + learner.from_episode_starts / 2
        assert run.metrics[-1]["rollout_length"] == pytest.approx(length, abs=0.1)

    # The same seed gives the same result, even across an interruption.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(700, patch)
        train(learner, log, steps=STEPS, out=tmp_path)
    resumed = train(learner, log, steps=STEPS, out=tmp_path, resume=True)
    np.testing.assert_array_equal(resumed.policy.decide(ROWS).action, chosen)
    assert resumed.metrics == run.metrics

    # Another seed, length, discount and rate need no new compilation.
    other = dataclasses.replace(learner, discount=0.5, learning_rate=1e-3)
    assert train(other, log, steps=5, seed=1).metrics != train(other, log, steps=5).metrics
    with pytest.raises(chary.DivergenceError, match="no longer finite"):
        train(dataclasses.replace(learner, learning_rate=1e38), log, steps=50)
    if kind is not chary.BC:
        with monkeypatch.context() as patch, pytest.raises(chary.DivergenceError, match="past"):
            patch.setattr("chary.training.learning._RUNAWAY_FACTOR", 1e-9)
            train(learner, log, steps=50)
    assert loop.advance_each._cache_size() == compilations

    np.testing.assert_array_equal(act_elsewhere(tmp_path, ROWS), chosen)
    chary.export_onnx(run.policy, tmp_path / "policy.onnx", check_on=ROWS[:7])
