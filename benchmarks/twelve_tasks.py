"""Regenerate the twelve locomotion datasets in Gymnasium. They are not D4RL's.

    python benchmarks/twelve_tasks.py POLICIES OUT

POLICIES holds D4RL's policies, as `hopper_medium.npz` and so on. Files that OUT has are kept.
"""

import argparse
from pathlib import Path

import chary
from chary.data.recipes import mix

ROWS = 200_000
# Each body's environment, and the return and the rows at which its replay data stops.
BODIES = {
    "hopper": ("Hopper-v5", 1300, ROWS),
    "walker2d": ("Walker2d-v5", 2500, 500_000),
    "halfcheetah": ("HalfCheetah-v5", 4700, ROWS),
}
# Smaller and bolder than the published SAC, to reach those returns in so few steps.
ONLINE = {"hidden": (128, 128), "batch_size": 128, "learning_rate": 1e-3, "actor_rate": 1e-3}


def regenerate(body, level, policies):
    env, medium_return, most_rows = BODIES[body]

    def play(player, rows):
        return chary.collect(env, policies / f"{body}_{player}.npz", rows)

    match level:
        case "random":
            return chary.collect(env, "random", ROWS)
        case "medium":
            return play("medium", ROWS)
        case "medium-expert":
            return mix(play("medium", ROWS // 2), play("expert", ROWS // 2))
        case "medium-replay":
            return chary.collect_online(env, most_rows, stop_return=medium_return, **ONLINE).data


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policies", type=Path)
    parser.add_argument("out", type=Path)
    given = parser.parse_args()
    given.out.mkdir(exist_ok=True)
    for level in ("random", "medium", "medium-expert", "medium-replay"):
        for body in BODIES:
            if not (path := given.out / f"{body}-{level}.hdf5").exists():
                chary.save_dataset(regenerate(body, level, given.policies), path)
