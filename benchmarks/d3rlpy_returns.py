"""True returns of d3rlpy's learners, at the steps and network sizes of `learner_returns.py`.

Run it in an environment of its own (see README.md in this folder):

    python benchmarks/d3rlpy_returns.py DATA ENV --seeds 0 1 2 --out results.csv
"""

import argparse
import csv
import dataclasses
from pathlib import Path

import d3rlpy
import gymnasium
import h5py
import numpy as np
import torch
from d3rlpy import algos, preprocessing

STEPS, HIDDEN, BATCH_SIZE, EPISODES = 20_000, [64, 64], 128, 30

CONTINUOUS = {
    "bc": algos.BCConfig,
    "td3-bc": algos.TD3PlusBCConfig,
    "rebrac": algos.ReBRACConfig,
    "iql": algos.IQLConfig,
    "sac": algos.SACConfig,
    "bcq": algos.BCQConfig,
    "cql": algos.CQLConfig,
    "bear": algos.BEARConfig,
}
DISCRETE = {
    "bc": algos.DiscreteBCConfig,
    "bcq": algos.DiscreteBCQConfig,
    "cql": algos.DiscreteCQLConfig,
    "sac": algos.DiscreteSACConfig,
}


def build(name, discrete, hidden=HIDDEN, batch_size=BATCH_SIZE, scaled=True, device="cpu:0"):
    """d3rlpy's defaults, with our network size and the scalers that raw units need."""
    config = (DISCRETE if discrete else CONTINUOUS)[name]
    settings = {
        field: d3rlpy.models.VectorEncoderFactory(hidden)
        for field in config.__dataclass_fields__
        if field.endswith("encoder_factory")
    }
    if scaled:
        settings["observation_scaler"] = preprocessing.StandardObservationScaler()
    if scaled and not discrete:
        settings["action_scaler"] = preprocessing.MinMaxActionScaler()
    if name == "bear":  # Its default warm-up is longer than this whole run.
        settings["warmup_steps"] = STEPS // 25
    if name == "bcq" and not discrete:  # The paper's number, and ours; `main` acts with 100.
        settings["n_action_samples"] = 10
    return config(batch_size=batch_size, **settings).create(device)


def stacked_buffer(episodes):
    """d3rlpy's replay buffer, drawing the same batches from arrays that are stacked only once."""
    data = d3rlpy.dataset.create_infinite_replay_buffer(episodes)
    transitions = [data.transition_picker(*data.buffer[i]) for i in range(data.transition_count)]
    everything = d3rlpy.dataset.TransitionMiniBatch.from_transitions(transitions)
    columns = {name: value for name, value in vars(everything).items() if name != "transitions"}

    def sample(count):
        rows = np.random.randint(len(transitions), size=count)  # noqa: NPY002  (as d3rlpy does)
        picked = {name: column[rows] for name, column in columns.items()}
        return dataclasses.replace(everything, transitions=[transitions[i] for i in rows], **picked)

    data.sample_transition_batch = sample
    return data


def mean_return(learner, env_id):
    env, total = gymnasium.make(env_id), 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=episode)
        over = False
        while not over:
            action = learner.predict(observation[None].astype(np.float32))[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            over = terminated or truncated
    return total / EPISODES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("env")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--learners", nargs="+", default=list(CONTINUOUS))
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    with h5py.File(arguments.data) as file:
        discrete = bool(file["discrete_action"][()])
    with arguments.data.open("rb") as file:
        episodes = d3rlpy.dataset.load_v1(file)
    data = stacked_buffer(episodes)

    done = arguments.out.read_text() if arguments.out.exists() else ""
    for seed in arguments.seeds:
        for name in DISCRETE if discrete else CONTINUOUS:
            if name not in arguments.learners or f"\n{arguments.data.name},{name},{seed}," in done:
                continue
            d3rlpy.seed(seed)
            learner = build(name, discrete)
            learner.fit(
                data,
                n_steps=STEPS,
                n_steps_per_epoch=STEPS,
                show_progress=False,
                logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
            )
            if name == "bcq" and not discrete:
                learner.impl._n_action_samples = 100
            score = mean_return(learner, arguments.env)
            with arguments.out.open("a", newline="") as file:
                table = csv.writer(file, lineterminator="\n")
                if not file.tell():
                    table.writerow(["data", "learner", "seed", "return"])
                table.writerow([arguments.data.name, name, seed, f"{score:.1f}"])


if __name__ == "__main__":
    main()
