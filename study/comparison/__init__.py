"""The verdict on tuned optimizers, as numbers."""
