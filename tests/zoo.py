"""Ordinary pieces of models, each from a batch of 8 features to another, and a loop that trains them by hand."""

import copy
import math
import random

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from objectives.optimizers.entry import milestones
from objectives.randomness import draw_epoch, initial_seed, seed_generators

WIDTH = 8


class Piece(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def dense():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh())


def tied():
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), first)


def hooked_weight():
    layer = dense()
    layer[0].weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return layer


def hooked_layer():
    layer = dense()
    layer.register_full_backward_hook(lambda _, inputs, __: (-0.5 * inputs[0],))
    return layer


def hooked_output():
    layer = dense()
    layer.register_forward_hook(lambda _, __, output: 2 * output)
    return layer


def embedding(**options):
    return Piece(
        lambda self, x: x + self.table((x > 0).long() + 2 * (x > 0.5)).mean(2), table=nn.Embedding(4, 3, **options)
    )


def counting(self, x):
    self.calls += self.training
    return x * min(1, 0.3 + self.calls / 12)


def running_mean():
    def centre(self, x):
        centred = x - self.mean
        if self.training:
            self.mean = 0.7 * self.mean + 0.3 * x.detach().mean(0)
        return centred

    piece = Piece(centre)
    piece.register_buffer("mean", torch.zeros(WIDTH), persistent=False)
    return piece


def clipped(self, x):
    self.layer.weight.data.clamp_(-0.3, 0.3)
    return self.layer(x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -0.3 * gradient


PIECES = {
    "dense": dense,
    "batch norm": lambda: nn.BatchNorm1d(WIDTH),
    "cumulative batch norm": lambda: nn.BatchNorm1d(WIDTH, momentum=None),
    "layer norm": lambda: nn.LayerNorm(WIDTH),
    "convolution": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 2, 3, padding=1), nn.BatchNorm2d(2), nn.Flatten()
    ),
    "lstm": lambda: Piece(lambda self, x: self.lstm(x.view(-1, 2, 4))[0][:, -1], lstm=nn.LSTM(4, 8, batch_first=True)),
    "attention": lambda: nn.Sequential(
        nn.Unflatten(1, (2, 4)), nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), nn.Flatten()
    ),
    "checkpoint": lambda: Piece(lambda self, x: checkpoint(self.block, x, use_reentrant=False), block=dense()),
    "reentrant checkpoint": lambda: Piece(lambda self, x: checkpoint(self.block, x, use_reentrant=True), block=dense()),
    "tied and reused": tied,
    "weight hook": hooked_weight,
    "backward hook": hooked_layer,
    "forward hook": hooked_output,
    "sparse embedding": lambda: embedding(sparse=True),
    "max_norm embedding": lambda: embedding(max_norm=1.0),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(WIDTH, WIDTH)),
    "frozen": lambda: dense().requires_grad_(False),
    "unused": lambda: Piece(lambda self, x: x, spare=nn.Linear(2, 2)),
    "random attribute": lambda: Piece(lambda self, x: x * self.scale, scale=torch.rand(WIDTH) + 0.5),
    "step counter": lambda: Piece(counting, calls=0),
    "replaced buffer": running_mean,
    "clipped weights": lambda: Piece(clipped, layer=nn.Linear(WIDTH, WIDTH)),
    "own backward": lambda: Piece(lambda self, x: Reversed.apply(x)),
    "branch": lambda: Piece(lambda self, x: x / 2 if x.mean() > 0 and self.training else x),
    "squeeze": lambda: Piece(lambda self, x: x[:, None].squeeze().flatten(1)),
    "complex": lambda: Piece(
        lambda self, x: torch.fft.irfft(torch.fft.rfft(x) * self.filter),
        filter=nn.Parameter(torch.randn(5, dtype=torch.complex64)),
    ),
    "lazy": lambda: nn.LazyLinear(WIDTH),
    "noise": lambda: Piece(
        lambda self, x: x + self.training * 0.1 * (torch.randn_like(x) + random.random() + np.random.rand())
    ),
    "dropout": lambda: nn.Dropout(0.2),
}


def build(names):
    """It writes into its input, as a normalising first line often does."""
    first = Piece(lambda self, x: self.layer(x.sub_(0.1).flatten(1)), layer=nn.Linear(64, WIDTH))
    return nn.Sequential(first, *(PIECES[name]() for name in names), nn.Linear(WIDTH, 10))


def in_double(model):
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.data = tensor.data.to(torch.promote_types(tensor.dtype, torch.float64))
    return model


def inner(a, b):
    return sum((x.conj() * y).real.sum() for x, y in zip(a, b, strict=True)).item()


class HandLoop:
    """The papers' rules and torch's baselines, with none of our optimizer or trainer code."""

    def __init__(self, make_model, data, optimizer, settings, seed, epochs):
        self.data, self.name, self.settings, self.seed, self.epochs = data, optimizer, dict(settings), seed, epochs
        seed_generators(initial_seed(seed))
        self.model = in_double(make_model())
        if any(map(nn.parameter.is_lazy, self.model.parameters())):
            self.model.eval()(self.inputs(data.train.x[:4]))
        self.decay, self.rejected = settings.get("weight_decay", 0), 0
        parameters, rate = self.model.parameters(), settings.get("lr", 1)
        if optimizer == "adam":
            self.stock = torch.optim.Adam(parameters, rate, (settings["beta1"], 0.999), weight_decay=self.decay)
        elif optimizer == "adamw":
            betas = settings["beta1"], settings.get("beta2", 0.999)
            self.stock = torch.optim.AdamW(parameters, rate, betas, settings.get("eps", 1e-8), self.decay)
        else:
            self.stock = torch.optim.SGD(parameters, rate, settings.get("momentum", 0), weight_decay=self.decay)

    def inputs(self, x):
        return (-self.data.mean / self.data.std).double() + x.double() * (1 / self.data.std).double()

    def score(self, split):
        with torch.no_grad():
            scores = self.model.eval()(self.inputs(split.x))
        return F.cross_entropy(scores, split.y).item(), (scores.argmax(1) == split.y).double().mean().item()

    def train(self, batch_size):
        """Gives each epoch's training loss, validation loss and validation accuracy."""
        x, y = self.data.train
        if self.settings.get("schedule") == "cosine":
            steps = self.epochs * (len(y) // batch_size)
            rising = round(self.settings["warmup"] * steps)
            self.factors = iter(
                [*np.linspace(0, 1, rising + 1)[1:], *np.cos(np.linspace(0, np.pi / 2, steps - rising + 1)) ** 2]
            )
        for epoch in range(1, self.epochs + 1):
            self.model.train()
            draws = draw_epoch(self.seed, epoch, len(y), batch_size, False)
            steps = zip(draws.rows, draws.uniform.tolist(), draws.key.tolist(), strict=True)
            losses = [self.step(x[rows], y[rows], uniform, key) for rows, uniform, key in steps]
            if "t0" in self.settings:
                self.settings["t0"] *= self.settings["alpha"]
            if epoch in milestones(self.epochs):
                self.stock.param_groups[0]["lr"] *= self.settings.get("decay", 1)
            yield (sum(losses) / len(losses), *self.score(self.data.valid))

    def buffers(self):
        return copy.deepcopy([dict(layer._buffers) for layer in self.model.modules()])

    def set_buffers(self, buffers):
        for layer, own in zip(self.model.modules(), buffers, strict=True):
            layer._buffers.update(own)

    def step(self, x, y, uniform, key):
        def evaluate():
            seed_generators(key)
            self.model.zero_grad()
            (loss := F.cross_entropy(self.model(self.inputs(x)), y)).backward()
            for p in self.model.parameters():
                p.grad = None if p.grad is None else p.grad.to_dense()
            return loss.item()

        def penalised():
            weights = [p.detach().clone() for p in moving]
            return self.decay / 2 * inner(weights, weights), [p.grad + self.decay * p.detach() for p in moving]

        def move(rate, direction):
            for p, start, slope in zip(moving, w, direction, strict=True):
                p.data.copy_(start - rate * slope)

        def at(rate):
            after = self.buffers()
            move(rate, g)
            self.set_buffers(before)
            found = evaluate()
            self.set_buffers(after)
            return found, *penalised()

        before, loss, settings = self.buffers(), evaluate(), self.settings
        moving = [p for p in self.model.parameters() if p.grad is not None]
        w, (penalty, g) = [p.detach().clone() for p in moving], penalised()
        rates = settings.get("learning_rates", [None])
        eta = rates[int(uniform[0] * len(rates))]
        if self.name == "sgd-sa":
            worsening = sum(at(eta)[:2]) - loss - penalty
            if not uniform[1] < math.exp(min(0, -worsening / settings["t0"])):
                self.rejected += 1
                move(0, g)
        elif self.name == "sgd-g2":
            h, beta = settings["h0"], settings["beta"]
            probe = max(h, 1e-3 * math.sqrt(inner(w, w) / inner(g, g)))
            change = [a - b for a, b in zip(g, at(probe)[2], strict=True)]
            h_opt = 1.5 * probe * inner(change, g) / inner(change, change) if inner(change, g) > 0 else h
            settings["h0"] = beta * h + (1 - beta) * h_opt if h_opt > h else h_opt
            move(settings["h0"], g)
        elif self.name == "srk":
            h = self.stock.param_groups[0]["lr"]
            move(h / 2, [a + b for a, b in zip(g, at(h)[2], strict=True)])
        elif self.name == "random-rate":
            move(eta, g)
        else:
            if "schedule" in settings:
                self.stock.param_groups[0]["lr"] = settings["lr"] * next(self.factors)
            self.stock.step()
        return loss
