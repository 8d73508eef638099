"""The one training loop, and what drives it."""

from chary.training.outcome import Run
from chary.training.train import train
from chary.training.world_models import fit_model

__all__ = ["Run", "fit_model", "train"]
