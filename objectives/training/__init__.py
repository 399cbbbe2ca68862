"""The trainer, which advances a pack of trials by one epoch."""
