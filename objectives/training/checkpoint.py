"""A run as bytes: safetensors, with JSON for all that is not a tensor. Reading one runs no code."""

import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from objectives.data import Data
from objectives.training.packed.network import FlatState, Network
from objectives.training.run import Run
from objectives.training.snapshot import Snapshot


class UnusableCheckpoint(ValueError):
    """It is not of this model."""


def save_checkpoint(run: Run) -> bytes:
    assert run.state
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, Any]:
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        tensors[key := str(len(tensors))] = real.detach().to("cpu", copy=True).contiguous()
        return {"$tensor": key, "complex": tensor.is_complex()}

    progress = {"curves": run.curves, "tallies": run.tallies, "best_epoch": run.best_epoch}
    progress["now"] = vars(run.state.snapshot())
    if run.best and run.best_epoch != run.epoch:
        progress["best"] = vars(run.best.snapshot())
    text = json.dumps(progress, default=set_aside)
    return safetensors.torch.save(tensors | {"progress": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)})


def restore_checkpoint(run: Run, checkpoint: bytes, data: Data) -> None:
    tensors = safetensors.torch.load(checkpoint)

    def put_back(entry: dict[Any, Any]) -> Any:
        if entry.keys() >= {"state", "param_groups"}:  # an optimizer numbers its parameters, and JSON's keys are text
            return entry | {"state": {int(key) if key.isdecimal() else key: v for key, v in entry["state"].items()}}
        if "$tensor" not in entry:
            return entry
        return torch.view_as_complex(tensors[entry["$tensor"]]) if entry["complex"] else tensors[entry["$tensor"]]

    progress = json.loads(tensors.pop("progress").numpy().tobytes(), object_hook=put_back)
    if "now" in progress:
        states = {key: Snapshot(**progress[key]) for key in ("now", "best") if key in progress}
    else:
        states = _from_format_1(run, tensors, data)
    run.curves, run.tallies, run.best_epoch = progress["curves"], progress["tallies"], progress["best_epoch"]
    run.state = states["now"]
    run.best = states.get("best", run.state).without_optimizer() if run.best_epoch else None


def _from_format_1(run: Run, tensors: dict[str, Tensor], data: Data) -> dict[str, Snapshot]:
    """That format held a pack's flat tensors, as `now/NAME` and `best/NAME`."""
    network = Network(run.task.runner(data, torch.device("cpu")), vmapped=False)
    flat: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        which, _, name = key.partition("/")
        flat.setdefault(which, {})[name] = tensor
    if flat["now"]["weights"].numel() != run.task.traits.n_weights:
        raise UnusableCheckpoint("a checkpoint is of a model with other trainable parameters")
    return {which: FlatState(network, run.rule, state).snapshot() for which, state in flat.items()}
