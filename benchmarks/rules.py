"""SGD-G2's safeguard on a ReLU network as PyTorch initialises it, and SRK's order."""

import numpy as np
import torch
from torch import nn

from benchmarks.harness import arguments, table
from objectives.data import load_data
from objectives.optimizers import SGDG2, SRK, sgd_g2


def step(optimizer, loss_of):
    def closure():
        optimizer.zero_grad()
        (loss := loss_of()).backward()
        return loss

    optimizer.step(closure)


def accuracy_after_two_epochs(data, seed, **options):
    torch.manual_seed(seed)
    hidden = [layer for inputs in (784, 256, 256) for layer in (nn.Linear(inputs, 256), nn.ReLU())]
    model = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(256, 10))
    optimizer, (x, y) = SGDG2(model.parameters(), h0=1e-6, beta=0.9, **options), data.train
    for rows in torch.cat([torch.randperm(len(y))[: len(y) // 128 * 128] for _ in range(2)]).split(128):
        inputs = (x[rows] - data.mean) / data.std
        step(optimizer, lambda inputs=inputs, rows=rows: nn.functional.cross_entropy(model(inputs), y[rows]))
    return (model((data.valid.x - data.mean) / data.std).argmax(1) == data.valid.y).float().mean().item()


def safeguard(data_dir):
    data, rows, default = (
        load_data("fashion-mnist", data_dir),
        [["Shortest probe", "Accuracy, by seed"]],
        sgd_g2.MIN_PROBE,
    )
    for sgd_g2.MIN_PROBE in (0, 3e-4, default):
        rows.append([sgd_g2.MIN_PROBE, ", ".join(f"{accuracy_after_two_epochs(data, seed):.1%}" for seed in range(3))])
    table(rows)


def order():
    """The slope of log error against log h at time 1, where minibatch gradients are X plus noise of variance σ²."""
    rows, counts = [["Against", "SGD", "SRK"]], np.array([8, 16, 32, 64])

    def factors(build, steps):
        # Both schemes are linear here: X′ = aX + b·noise. One step from (1, 0) and one from (0, 1) give a and b.
        x, noise = torch.tensor([1.0, 0], dtype=torch.float64, requires_grad=True), torch.tensor([0, 1.0])
        step(build([x], lr=1 / steps), lambda: (x + noise).square().sum() / 2)
        return x.tolist()

    def flow_error(a, b, steps):
        return abs(a**steps - np.exp(-1))

    def second_moment_error(a, b, steps):
        """Of dX = −X dt + √h σ dW, the equation that models SGD, with σ = 1."""
        scheme = a ** (2 * steps) + b**2 * (1 - a ** (2 * steps)) / (1 - a**2)
        return abs(scheme - np.exp(-2) - (1 - np.exp(-2)) / (2 * steps))

    for name, error in (("the gradient flow", flow_error), ("E[X²] of the stochastic equation", second_moment_error)):
        errors = ([error(*factors(build, n), n) for n in counts] for build in (torch.optim.SGD, SRK))
        rows.append([name, *(f"{-np.polyfit(np.log(counts), np.log(e), 1)[0]:.2f}" for e in errors)])
    table(rows)


if __name__ == "__main__":
    torch.set_num_threads(1)
    order()
    safeguard(arguments(__doc__).parse_args().data_dir)
