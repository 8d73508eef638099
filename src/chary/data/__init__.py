"""Reading, writing and combining datasets."""

from chary.data.loading import load_dataset
from chary.data.recipes import add_noise_episodes, mix, take_episodes
from chary.data.saving import save_dataset

__all__ = ["add_noise_episodes", "load_dataset", "mix", "save_dataset", "take_episodes"]
