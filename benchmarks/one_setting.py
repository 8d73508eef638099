"""LP-MDP's defaults on each dataset, or TD3+BC's, or a clone of the best quarter of episodes.

    python benchmarks/one_setting.py data/*.hdf5 --learner lp-mdp --runs runs --out one-setting.csv

Each dataset must name its environment. Scores are on the scale of its reference returns, or are
plain returns if it has none. Runs resume where they stopped.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np

import chary
from chary.data.recipes import take_episodes
from chary.envs.evaluation import normalised

EPISODES = 20
LEARNERS = {"lp-mdp": chary.LPMDP(), "td3-bc": chary.TD3BC(), "clone": chary.BC()}


def best_quarter(data):
    returns = data.episode_returns
    return take_episodes(data, np.flatnonzero(returns >= np.quantile(returns, 0.75)))


def measure(path, learner, steps, seed, runs):
    data, started = chary.load_dataset(path), time.process_time()
    log = best_quarter(data) if learner == "clone" else data
    out = runs / f"{path.stem}-{learner}-{seed}"
    run = chary.train(LEARNERS[learner], log, steps=steps, seed=seed, out=out, resume=True)
    seconds, scale = time.process_time() - started, data.reference_returns
    played = chary.evaluate_in_env(run.policy, data.env_id, EPISODES, reference_returns=scale)
    scores = normalised(played.returns, scale or (0, 100))
    return {
        "task": path.stem,
        "learner": learner,
        "seed": seed,
        "steps": steps,
        "data": normalised(data.episode_returns.mean(), scale or (0, 100)),
        "score": scores.mean(),
        "error": scores.std(ddof=1) / EPISODES**0.5,
        **{name: run.summary.get(name) for name in ("kept", "gain_over_clone", "gain_needed")},
        "cpu_seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--learner", choices=LEARNERS, default="lp-mdp")
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    given = parser.parse_args()
    for path in given.data:
        row = measure(path, given.learner, given.steps, given.seed, given.runs)
        with given.out.open("a", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            if not file.tell():
                table.writerow(row)
            table.writerow(round(v, 3) if isinstance(v, float) else v for v in row.values())


if __name__ == "__main__":
    main()
