"""A running average of a model's weights and statistics, by polynomial decay.

Shamir and Zhang, "Stochastic Gradient Descent for Non-smooth Optimization", 2013. It forgets the start whatever the
length of the run, so it has nothing to tune. Importable without torch.
"""

EVERY = 4  # steps, counted back from each epoch's last
DECAY = 8  # their η: the average leans on about the last tenth of the run


def updates(finished_epochs: int, steps: int) -> dict[int, float]:
    """After which steps of the next epoch the average moves towards the weights, and by what share."""
    after = range((steps - 1) % EVERY, steps, EVERY)
    return {step: (DECAY + 1) / (DECAY + k) for k, step in enumerate(after, finished_epochs * len(after) + 1)}
