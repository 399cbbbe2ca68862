"""Models, from a name or the user's own factory."""

import copy
import difflib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from objectives.errors import ModelError, TaskError
from objectives.factories import Source, is_code, label, resolve
from objectives.memory import available_bytes
from objectives.models.cnn import cnn
from objectives.models.mlp import mlp
from objectives.models.resnet import resnet34
from objectives.models.timm_models import TIMM, timm_factory
from objectives.models.vgg import vgg16
from objectives.randomness import seeded

MODELS: dict[str, Callable[..., nn.Module]] = {"mlp": mlp, "cnn": cnn, "vgg16": vgg16, "resnet34": resnet34}
TORCHVISION = "torchvision/"

__all__ = ["MODELS", "ModelSpec", "wants_rgb"]
_BYTES_FOR_A_WEIGHT = 16  # itself, its gradient, and the last and the best epoch's


def wants_rgb(source: Source) -> bool:
    return not is_code(source) and source not in MODELS


def _copied(model: nn.Module) -> nn.Module:
    duplicate = copy.deepcopy(model)
    for old, new in zip(model.parameters(), duplicate.parameters(), strict=True):  # a tensor's copy loses its hooks
        for hook in (old._backward_hooks or {}).values():
            new.register_hook(hook)
        for hook in (old._post_accumulate_grad_hooks or {}).values():
            new.register_post_accumulate_grad_hook(hook)
    return duplicate


@dataclass(frozen=True)
class ModelSpec:
    """Builds the plain model, with fresh weights from the global generator."""

    source: Source
    input_shape: tuple[int, ...]
    num_classes: int
    width: int | None = None
    arguments: tuple[tuple[str, Any], ...] = ()  # further ones of the factory

    @property
    def builtin(self) -> bool:
        return isinstance(self.source, str) and self.source in MODELS

    def check_size(self) -> None:
        """Of one of our own, which can be measured without being built."""
        if self.builtin:
            with seeded(0), torch.device("meta"):
                weights = sum(p.numel() for p in self.original().parameters())
            if (needed := _BYTES_FOR_A_WEIGHT * weights) > (available := available_bytes()):
                raise TaskError(
                    f"{self.source} would have {weights:,} weights, which need {needed / 1e9:,.1f} GB, but only "
                    f"{available / 1e9:,.1f} GB of memory is free. Use a smaller --image-size or --width."
                )

    def build(self) -> nn.Module:
        shares = self.shares_layers
        model = self.original()
        try:
            # Only where it is needed: a copy's lambdas and hooks still refer to the original.
            return (_copied(model) if shares else model).cpu()
        except Exception as error:
            raise ModelError.of(f"copying the layers that {label(self.source)} reuses", error) from error

    @cached_property
    def shares_layers(self) -> bool:
        """Whether the factory hands out the same layers again and again, such as a pretrained network."""
        if not is_code(self.source):
            return False
        with seeded(0):
            first, second = self.original(), self.original()
        return not {*first.modules(), *first.parameters()}.isdisjoint({*second.modules(), *second.parameters()})

    def original(self) -> nn.Module:
        """What the factory returns."""
        name = label(self.source)
        factory = self._factory()
        offered = {"input_shape": self.input_shape, "in_channels": next(iter(self.input_shape), 1)}
        offered |= {"num_classes": self.num_classes, "n_classes": self.num_classes}
        offered |= {"width": self.width} if self.width else {}
        parameters = inspect.signature(factory).parameters
        if self.width and "width" not in parameters:
            raise TaskError(f"--width was given, but the model {name} takes no width")
        arguments = {key: value for key, value in offered.items() if key in parameters} | dict(self.arguments)
        try:
            inspect.signature(factory).bind(**arguments)
        except TypeError as error:
            raise TaskError(f"cannot call {name}: {error}. It may ask for {', '.join(offered)}.") from error
        try:
            model = factory(**arguments)
        except TaskError:
            raise
        except Exception as error:
            raise ModelError.of(f"the model factory {name}", error) from error
        if not isinstance(model, nn.Module):
            raise TaskError(f"{name} must return a torch.nn.Module, not a {type(model).__name__}")
        return model

    def _factory(self) -> Callable[..., nn.Module]:
        if is_code(self.source):
            factory = resolve(self.source)
            if isinstance(factory, nn.Module):
                raise TaskError("the model must be a class or a function that builds one, since trials start afresh")
            return factory
        if self.builtin:
            return MODELS[str(self.source)]
        if str(self.source).startswith(TIMM):
            return timm_factory(str(self.source))
        import torchvision

        name, known = str(self.source).removeprefix(TORCHVISION), torchvision.models.list_models(torchvision.models)
        if name not in known:
            close = difflib.get_close_matches(name, [*MODELS, *known], 1)
            raise TaskError(
                f"unknown model {name!r}{f' (did you mean {close[0]!r}?)' if close else ''}. "
                f"Give one of {', '.join(MODELS)}, a torchvision classifier, timm/NAME or file.py:factory."
            )
        plain = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
        return lambda num_classes, **more: torchvision.models.get_model(name, num_classes=num_classes, **plain | more)
