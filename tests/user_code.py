"""Models, data and losses as users write them."""

import ctypes
import faulthandler
import json
import multiprocessing
import os
import signal
import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset

PASSES = []


class Everything(nn.Module):
    """Convolution, BatchNorm, a dropout layer used twice, tied, frozen and unused weights."""

    def __init__(self, num_classes, in_channels):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(in_channels, 4, 3), nn.BatchNorm2d(4), nn.Dropout(0.3)
        self.first, self.second, self.head = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, num_classes)
        self.second.weight = self.first.weight
        self.scale, self.unused = nn.Parameter(torch.rand(16) + 0.5, requires_grad=False), nn.Parameter(torch.ones(3))

    def forward(self, x):
        x = F.adaptive_avg_pool2d(self.norm(self.conv(x)).relu(), 2).flatten(1) * self.scale
        return self.head(self.drop(self.second(self.drop(self.first(x)).relu())))


class Plain(nn.Sequential):
    def __init__(self):
        super().__init__(
            nn.Flatten(), nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.2), nn.Linear(32, 10)
        )


class Slow(Plain):
    """Leaves time for a fault to strike, and counts its training passes in the file STEPS."""

    def forward(self, x):
        if self.training and len(x) > 4:
            time.sleep(float(os.environ.get("PAUSE", 0)))
            if "STEPS" in os.environ:
                with open(os.environ["STEPS"], "a") as file:  # noqa: PTH123
                    file.write(".")
        return super().forward(x)


class RaisesInTraining(Plain):
    def forward(self, x):
        if len(x) > 4 and "MENDED" not in os.environ:
            raise ValueError("the cause of it all")
        return super().forward(x)


class AlwaysRaises(Plain):
    def forward(self, x):
        raise ValueError("the cause of it all")


class Crashes(Plain):
    def forward(self, x):
        if len(x) > 4:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)


class Hungry(Plain):
    """Asks for HUNGER bytes for each trial of the pack, and never touches them."""

    def forward(self, x):
        if self.training and len(x) > 4:
            x.new_empty(int(os.environ["HUNGER"]) // 4)
        return super().forward(x)


class Branches(Plain):
    def forward(self, x):
        return super().forward(x if x.abs().max().item() < 100 else x / 100)


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3)), nn.LazyLinear(10)

    def forward(self, x):
        return self.head(self.conv(x).view(len(x), -1))


class Closes(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(64, 16), nn.Linear(16, 10)
        self.features = lambda x: self.first(x.flatten(1)).tanh()

    def forward(self, x):
        return self.head(self.features(x))


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), 1)
        self.head = nn.Linear(8, 10)

    def forward(self, x):
        padding = (torch.arange(8, device=x.device) == 7).expand(len(x), 8)
        return self.head(self.encoder(x[:, 0], src_key_padding_mask=padding)[:, :7].mean(1))


class NeedsFloat32(Plain):
    def forward(self, x):
        return torch.zeros(len(x), 10).index_add(0, torch.arange(len(x)), super().forward(x))


class Waits(Plain):
    """Reads a number back from the device, but one that vmap lets through."""

    def forward(self, x):
        return super().forward(x) * torch.ones((), device=x.device).item()


class ChangesInAGraph(Plain):
    """As one does whose own kernels run on a stream that is not captured."""

    def forward(self, x):
        return super().forward(-x if x.is_cuda and torch.cuda.is_current_stream_capturing() else x)


class ChangesInBfloat16Stacks(Plain):
    def forward(self, x):
        stacked = torch._C._functorch.is_functorch_wrapped_tensor(x) and torch.is_autocast_enabled("cpu")
        return super().forward(-x if stacked else x)


class FailsLateInAPack(nn.Sequential):
    """From its second validation on, it reads a number back, which vmap cannot do."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))

    def forward(self, x):
        if not self.training and len(x) > 100:
            PASSES.append(None)
            if len(PASSES) > 1:
                self[1].weight.sum().item()
        return super().forward(x)


class ZeroHead(nn.Module):
    def __init__(self, width=16, frozen=False, detached=False, activation=torch.relu):
        super().__init__()
        self.body, self.head = nn.Linear(64, width).requires_grad_(not frozen), nn.Linear(width, 10, bias=False)
        self.detached, self.activation = detached, activation
        nn.init.zeros_(self.head.weight)

    def forward(self, x):
        features = self.activation(self.body(x.flatten(1)))
        return self.head(features.detach() if self.detached else features)


def knows_its_ids():
    """Pretrained, in that it already gives each id the highest score."""
    return nn.Embedding.from_pretrained(5 * torch.eye(50), freeze=False)


def some_ids():
    """Id 30 is in validation alone, and most training examples have no class."""
    x, unseen = torch.tensor([3, 17, 41, 8] * 16), torch.tensor([3, 30, 41, 8])
    train = TensorDataset(x, torch.where(torch.arange(64) < 12, x, -100))
    return {"train": train, "val": TensorDataset(unseen, torch.tensor([3, 30, 41, -100]))}


def too_few_outputs():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))


def not_a_model():
    return "model"


def needs_more(depth):
    return Plain()


def smoothed(scores, classes):
    return F.cross_entropy(scores, classes, label_smoothing=0.2)


def unreduced(scores, classes):
    return F.cross_entropy(scores, classes, reduction="none")


def blobs():
    y = torch.arange(300) % 3
    x = torch.randn(300, 5) + 4 * F.one_hot(y, 5)
    return dict(
        zip(("train", "val", "test"), torch.utils.data.random_split(TensorDataset(x, y), [200, 50, 50]), strict=True)
    )


_POISONS = {
    None: int,
    "crash": lambda: (faulthandler.disable(), ctypes.string_at(0)),
    "hang": lambda: time.sleep(600),
    "raise": lambda: 1 / 0,
}


class Poisoned(nn.Sequential):
    """POISONS names seeds, as JSON, and what befalls whoever trains from their initial weights, in a pack or alone."""

    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 10))
        kind = json.loads(os.environ.get("POISONS", "{}")).get(str(torch.initial_seed()))
        self.register_buffer("mark", torch.tensor(float(list(_POISONS).index(kind))))

    def forward(self, x):
        if self.training and len(x) > 4:
            _Poison.apply(self.mark)
        return super().forward(x)


class _Poison(torch.autograd.Function):
    @staticmethod
    def forward(mark):
        list(_POISONS.values())[int(mark.max())]()
        return mark.clone()

    @staticmethod
    def setup_context(*_):
        pass

    @staticmethod
    def vmap(info, dimensions, mark):
        if info.batch_size > int(os.environ.get("WIDEST", 1000)) and multiprocessing.parent_process():
            os.kill(os.getpid(), signal.SIGKILL)  # as the kernel does when memory runs out
        return _Poison.apply(mark), dimensions[0]
