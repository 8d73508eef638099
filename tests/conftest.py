import os

# The tests' problems are tiny, so nearly all their time would go to optimising compiled code.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
