"""The papers' experiments, by the name that `chary reproduce` takes."""

from chary.studies.gridworld import Gridworld
from chary.studies.random_mdp import RandomMDP
from chary.studies.selection import Selection
from chary.studies.sepsis import Sepsis
from chary.studies.study import Study

STUDIES: dict[str, type[Study]] = {
    "gridworld": Gridworld,
    "random-mdp": RandomMDP,
    "sepsis": Sepsis,
    "selection": Selection,
}
