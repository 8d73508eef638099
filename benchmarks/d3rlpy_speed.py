"""d3rlpy's updates a second at each thread count, as one line of JSON. `speed.py` calls this."""

import json
import os
import time

import d3rlpy
import numpy as np
import torch
from d3rlpy_returns import build

SECONDS = 1.2


def updates_per_second(learner, data):
    """The body of `fit`'s loop, without its logging."""
    learner.update(data.sample_transition_batch(256))
    started, updates = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        learner.update(data.sample_transition_batch(256))
        updates += 1
    return updates / (time.perf_counter() - started)


def main():
    random, rows = np.random.default_rng(0), 100_000
    columns = (
        random.normal(size=(rows, 17)),
        random.uniform(-1, 1, (rows, 6)),
        random.normal(size=rows),
    )
    columns = [column.astype(np.float32) for column in columns]
    data = d3rlpy.dataset.MDPDataset(*columns, terminals=np.arange(rows) % 1000 == 999)
    device, rates = "cuda:0" if torch.cuda.is_available() else "cpu:0", {}
    for name in ("sac", "td3-bc", "iql", "cql", "bcq"):
        learner = build(name, False, [256, 256], 256, scaled=False, device=device)
        learner.build_with_dataset(data)
        for threads in sorted({1, os.cpu_count()}):
            torch.set_num_threads(threads)
            rates[f"{name}, d3rlpy, threads = {threads}"] = updates_per_second(learner, data)
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
