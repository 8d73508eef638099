"""Learn a control policy from logged data alone."""
