"""Time the LP-MDP solver on random sparse MDPs of growing size.

python benchmarks/sparse_mdp.py [--states 12500 25000 50000 100000] [--discount 0.99]
"""

import resource
import time

import numpy as np
import tyro

from chary.tabular import LookaheadMDP, random_mdp


def main(
    states: tuple[int, ...] = (12_500, 25_000, 50_000, 100_000),
    actions: int = 10,
    successors: int = 5,
    uncertain_share: float = 0.3,
    lookahead: int = 2,
    discount: float = 0.99,
    seed: int = 0,
) -> None:
    """Times cover checking the arrays and solving. Memory is the whole process's peak so far."""
    print(
        "| States | Non-zeros | Rounds | Ends at | CPU s | Wall s | CPU µs a non-zero | Peak MB |"
    )
    print("|---" * 8 + "|")
    for size in states:
        truth = random_mdp(size, actions, successors, seed)
        uncertain = np.random.default_rng(seed + 1).random(truth.shape) < uncertain_share
        cpu, wall = time.process_time(), time.perf_counter()
        mdp = LookaheadMDP(truth.transitions, truth.rewards, uncertain, lookahead, discount)
        solution = mdp.solve(truth.start)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
        ending = (
            "equilibrium" if solution.equilibrium else "cycle" if solution.cycled else "best met"
        )
        entries = truth.transitions.nnz
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"| {size:,} | {entries:,} | {solution.rounds} | {ending} | {cpu:.1f} | {wall:.1f} "
            f"| {1e6 * cpu / entries:.1f} | {peak:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
