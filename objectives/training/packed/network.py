"""A model as a pure function of one flat weight vector and its buffers."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _NormBase

from objectives.optimizers.rule import Rule, State
from objectives.training.packed.dropout import key_dropout
from objectives.training.runner import ModelRunner
from objectives.training.snapshot import Snapshot, state_of

BUFFER, AVERAGE = "buffer/", "average/"
OUTCOME = ("weights", BUFFER)  # the keys of a trial's state that make up its model


class Network:
    def __init__(self, runner: ModelRunner, vmapped: bool) -> None:
        self.runner = runner
        # cuDNN's BatchNorm asks for that layout by name, which vmap refuses.
        self.channels_last = runner.handling.channels_last and not (vmapped and runner.device.type == "cuda")
        self.model = runner.build(0)
        self.keys = key_dropout(self.model)
        self.shapes = {name: p.shape for name, p in self.model.named_parameters() if p.requires_grad}
        self.frozen = [name for name, p in self.model.named_parameters() if not p.requires_grad]
        self.buffers = [name for name, _ in self.model.named_buffers()]
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        # Each place where a tensor is held, once: torch's own tying fails on a layer that is also used twice.
        first = {tensor: name for name, tensor in (*self.model.named_parameters(), *self.model.named_buffers())}
        self._aliases = {
            name: first[tensor]
            for prefix, layer in self.model.named_modules()
            for members in (layer.named_parameters, layer.named_buffers)
            for name, tensor in members(prefix, recurse=False, remove_duplicate=False)
            if name != first[tensor] and first[tensor] not in self.frozen
        }
        self.model.to(runner.device)
        for layer in self.model.modules():
            if isinstance(layer, nn.RNNBase):  # on a GPU it would move its weights out of the flat vector
                layer.flatten_parameters = lambda: None  # type: ignore[method-assign]
        # The check against the plain trainer shows that these are the same in every trial.
        self.constants = {name: value for name, value in state_of(self.model).items() if name not in self.shapes}
        if runner.bfloat16 and vmapped:  # under vmap these cannot mix precisions
            for layer in self.model.modules():
                if isinstance(layer, _NormBase | nn.LayerNorm | nn.GroupNorm):
                    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())

    def state_from(self, model: State) -> State:
        return {"weights": self.flatten(model), **{BUFFER + name: model[name] for name in self.buffers}}

    def by_name(self, state: State) -> State:
        buffers = {name.removeprefix(BUFFER): value for name, value in buffers_of(state).items()}
        return self.unflatten(state["weights"]) | buffers

    def initial_state(self, seed: int) -> State:
        model = self.runner.build(seed)
        return self.state_from(dict((*model.named_parameters(), *model.named_buffers())))

    def flatten(self, named: State) -> Tensor:
        pieces = (named[name].detach() for name in self.shapes)
        return torch.cat(
            [(p.permute(0, 2, 3, 1) if self.channels_last and p.ndim == 4 else p).flatten() for p in pieces]
        )

    def unflatten(self, w: Tensor) -> State:
        return {
            name: piece.view(s[0], s[2], s[3], s[1]).permute(0, 3, 1, 2)
            if self.channels_last and len(s) == 4
            else piece.view(s)
            for (name, s), piece in zip(self.shapes.items(), w.split(self._sizes), strict=True)
        }

    def output(self, w: Tensor, buffers: State, x: Tensor, key: Tensor | None = None) -> object:
        """In training mode, this advances `buffers` in place, and needs a `key` for the dropout masks."""
        self.keys.start(key)
        tensors = self.unflatten(w) | {name.removeprefix(BUFFER): buffer for name, buffer in buffers.items()}
        tensors |= {alias: tensors[name] for alias, name in self._aliases.items()}
        output = functional_call(self.model, tensors, (x,), tie_weights=False)
        # A layer may replace its buffer, where BatchNorm updates it in place.
        buffers.update({name: tensors[name.removeprefix(BUFFER)].detach() for name in buffers})
        return output


@dataclass(frozen=True)
class FlatState:
    """One place of a pack."""

    network: Network
    rule: Rule
    tensors: State

    def without_optimizer(self) -> "FlatState":
        # Clones, since views would keep the whole pack's state alive.
        outcome = {name: value.clone() for name, value in validated(self.tensors).items()}
        return FlatState(self.network, self.rule, outcome)

    def snapshot(self) -> Snapshot:
        network, flat = self.network, self.tensors
        group = {key: flat[name].item() for name, key in self.rule.in_group.items() if name in flat}
        moments: dict[str, State] = {}
        for name, key in self.rule.per_parameter.items():
            if name in flat:
                pieces = network.unflatten(flat[name]) if flat[name].ndim else dict.fromkeys(network.shapes, flat[name])
                for parameter, piece in pieces.items():
                    moments.setdefault(parameter, {})[key] = piece
        model = network.constants | network.by_name(flat)
        average = network.by_name(averages_of(flat)) if averages_of(flat) else {}
        return Snapshot(model, network.frozen, group, moments, average)


def flatten_snapshot(network: Network, rule: Rule, snapshot: Snapshot, start: State) -> State:
    """`start` gives what a snapshot leaves out: whatever has not changed."""
    state = start | network.state_from(snapshot.model)
    average = network.state_from(snapshot.model | snapshot.average)
    state |= {AVERAGE + name: average[name] for name in averages_of(start)}
    state |= {name: start[name].new_tensor(snapshot.group[key]) for name, key in rule.in_group.items()}
    for name, key in rule.per_parameter.items():
        known = {parameter: moments[key] for parameter, moments in snapshot.moments.items() if key in moments}
        if known and start[name].ndim:
            state[name] = network.flatten(network.unflatten(start[name]) | known)
        elif known:
            state[name] = max(known.values(), key=float)
    return state


def averages_of(state: State) -> State:
    return {name.removeprefix(AVERAGE): value for name, value in state.items() if name.startswith(AVERAGE)}


def validated(state: State) -> State:
    """The weights and buffers that stand for a trial."""
    return {name: value for name, value in state.items() if name.startswith(OUTCOME)} | averages_of(state)


def buffers_of(state: State) -> State:
    return {name: value for name, value in state.items() if name.startswith(BUFFER)}
