"""From named columns to state vectors and back: what loading a log and deploying a policy share."""
