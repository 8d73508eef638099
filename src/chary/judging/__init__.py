"""What a policy is worth, from the log alone."""

from chary.judging.evaluate import Appraisal, evaluate
from chary.judging.readings import Interval

__all__ = ["Appraisal", "Interval", "evaluate"]
