"""Exact pessimism for discrete states and actions, with bounds that hold."""

from chary.tabular.bridges import CERTAIN, HALTS
from chary.tabular.certificate import Certificate, certify
from chary.tabular.constrained import bcq
from chary.tabular.environments import Environment, gridworld, random_mdp, tree
from chary.tabular.error import ErrorBounds, error_bounds, estimated_error, total_variation
from chary.tabular.expectile import evl
from chary.tabular.local import local_discount
from chary.tabular.lookahead import LookaheadMDP, LookaheadSolution
from chary.tabular.mdp import MDP
from chary.tabular.model import END, Model
from chary.tabular.penalty import pevi
from chary.tabular.planning import Solution, value_iteration
from chary.tabular.replay import mnm, q_learning
from chary.tabular.robust import mbppo
from chary.tabular.sampling import sample_log
from chary.tabular.theory import SuboptimalityBound, coverage, occupancy, suboptimality_bound

__all__ = [
    "CERTAIN",
    "END",
    "HALTS",
    "MDP",
    "Certificate",
    "Environment",
    "ErrorBounds",
    "LookaheadMDP",
    "LookaheadSolution",
    "Model",
    "Solution",
    "SuboptimalityBound",
    "bcq",
    "certify",
    "coverage",
    "error_bounds",
    "estimated_error",
    "evl",
    "gridworld",
    "local_discount",
    "mbppo",
    "mnm",
    "occupancy",
    "pevi",
    "q_learning",
    "random_mdp",
    "sample_log",
    "suboptimality_bound",
    "total_variation",
    "tree",
    "value_iteration",
]
