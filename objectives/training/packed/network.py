"""A model as a pure function of one flat weight vector and its buffers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _NormBase

from objectives.data import Data
from objectives.models import ModelSpec
from objectives.optimizers.rule import State
from objectives.randomness import seeded
from objectives.training.packed.dropout import key_dropout

BUFFER = "buffer/"
OUTCOME = ("weights", BUFFER)  # the keys of a trial's state that make up its model


class Network:
    def __init__(
        self, model_spec: ModelSpec, data: Data, device: torch.device, precision: str, channels_last: bool, packed: bool
    ) -> None:
        self.model_spec, self.device, self.channels_last = model_spec, device, channels_last
        self.dtype = torch.float64 if precision == "float64" else torch.float32
        self.bfloat16 = precision == "bfloat16"
        self.scaling: tuple[Tensor, ...] = ()
        if data.mean is not None and data.std is not None:
            self.scaling = tuple(t.to(device, self.dtype) for t in (-data.mean / data.std, 1 / data.std))
        self._example = data.train.x[:2]
        self.model = self._build(0)
        self.keys = key_dropout(self.model)
        self.shapes = {name: p.shape for name, p in self.model.named_parameters() if p.requires_grad}
        self.model.to(device)
        # Frozen parameters are the same in every trial.
        self.frozen = {name: p.detach() for name, p in self.model.named_parameters() if not p.requires_grad}
        self._sizes = [shape.numel() for shape in self.shapes.values()]
        aliases = [
            *self.model.named_parameters(remove_duplicate=False),
            *self.model.named_buffers(remove_duplicate=False),
        ]
        self._tied = len({id(tensor) for _, tensor in aliases}) < len(aliases)
        if self.bfloat16:  # a transformer's shortcut in evaluation overlooks the CPU's autocast
            torch.backends.mha.set_fastpath_enabled(False)
        if self.bfloat16 and packed:  # vmap's BatchNorm cannot mix precisions
            for layer in self.model.modules():
                if isinstance(layer, _NormBase):
                    layer.register_forward_pre_hook(lambda _, inputs: inputs[0].float())

    def _build(self, seed: int) -> nn.Module:
        with seeded(seed):
            model = self.model_spec.build().to(self.dtype)
            if any(map(nn.parameter.is_lazy, model.parameters())):
                model.eval()(self.normalise(self._example.cpu(), tuple(t.cpu() for t in self.scaling)))
        return model

    def initial_state(self, seed: int) -> State:
        model = self._build(seed)
        parameters = [p.detach() for p in model.parameters() if p.requires_grad]
        stored = [p.permute(0, 2, 3, 1) if self.channels_last and p.ndim == 4 else p for p in parameters]
        buffers = {BUFFER + name: buffer for name, buffer in model.named_buffers()}
        return {"weights": torch.cat([p.flatten() for p in stored]), **buffers}

    def unflatten(self, w: Tensor) -> State:
        return {
            name: piece.view(s[0], s[2], s[3], s[1]).permute(0, 3, 1, 2)
            if self.channels_last and len(s) == 4
            else piece.view(s)
            for (name, s), piece in zip(self.shapes.items(), w.split(self._sizes), strict=True)
        }

    def normalise(self, x: Tensor, scaling: tuple[Tensor, ...]) -> Tensor:
        if scaling:
            return torch.addcmul(scaling[0], x.to(self.dtype), scaling[1])
        return x.to(self.dtype) if x.is_floating_point() else x

    def logits(self, w: Tensor, buffers: State, x: Tensor, key: Tensor | None = None) -> Tensor:
        """In training mode, this advances `buffers` in place.

        Only a training step has a `key`, and only it uses bfloat16, so that a score is that of the exported model.
        """
        self.keys.key, self.keys.uses = key, 0
        tensors = self.unflatten(w) | {name.removeprefix(BUFFER): buffer for name, buffer in buffers.items()}
        given = set(buffers)
        if self.bfloat16 and key is not None:
            with torch.autocast(self.device.type, torch.bfloat16):
                output = functional_call(self.model, tensors, (x,), tie_weights=self._tied)
        else:
            output = functional_call(self.model, tensors, (x,), tie_weights=self._tied)
        # A layer may replace its buffer, where BatchNorm updates it in place.
        buffers.update({name: tensors[name.removeprefix(BUFFER)].detach() for name in given})
        return _as_logits(output).to(self.dtype)

    def state_dict(self, state: State) -> State:
        """What the plain model's `load_state_dict` takes."""
        values = self.unflatten(state["weights"]) | self.frozen
        values |= {name.removeprefix(BUFFER): value for name, value in buffers_of(state).items()}
        by_identity = {id(t): values[name] for name, t in (*self.model.named_parameters(), *self.model.named_buffers())}
        entries = self.model.state_dict(keep_vars=True).items()
        return {
            name: by_identity[id(t)].to("cpu", copy=True).contiguous() for name, t in entries if id(t) in by_identity
        }


def buffers_of(state: State) -> State:
    return {name: value for name, value in state.items() if name.startswith(BUFFER)}


def _as_logits(output: Any) -> Tensor:
    logits = getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise TypeError(f"the model must return a tensor of class scores, not a {type(output).__name__}")
    return logits
