"""Many runs at once: over cores, devices and machines."""

from chary.sweeps.sweep import Sweep, sweep

__all__ = ["Sweep", "sweep"]
