"""Studies that train neural learners on benchmark data, and score them in a simulator."""
