"""One of each network, and the optimiser that trains them."""
