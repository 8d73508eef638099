"""Running policies in Gymnasium environments, to score them or to collect data."""

from chary.simulation.collection import collect
from chary.simulation.evaluation import Evaluation, evaluate_in_env

__all__ = ["Evaluation", "collect", "evaluate_in_env"]
