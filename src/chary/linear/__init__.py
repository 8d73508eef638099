"""Pessimism with a feature map, and the bounds that Hu et al. (2022) prove for it."""

from chary.linear.bounds import coverage, discount_bias, pessimism_bound, regularisation_bound
from chary.linear.solvers import LinearSolution, pevi, value_iteration

__all__ = [
    "LinearSolution",
    "coverage",
    "discount_bias",
    "pessimism_bound",
    "pevi",
    "regularisation_bound",
    "value_iteration",
]
