"""The comparison of tuned optimizers on fresh seeds."""
