"""From a log to one policy and a verdict on it."""

from chary.selection.fit import fit
from chary.selection.verdict import Fit

__all__ = ["Fit", "fit"]
