"""`timm/NAME`. A name with a tag, such as resnet18.a1_in1k, loads those weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

from objectives.errors import TaskError
from objectives.factories import Source

TIMM = "timm/"


def _timm() -> Any:
    try:
        import timm
    except ImportError:
        raise TaskError("--model timm/NAME needs timm: pip install timm") from None
    return timm


def timm_factory(source: str) -> Callable[..., nn.Module]:
    name = source.removeprefix(TIMM)
    if not (_timm().is_model(name) and ("." not in name or name in _timm().list_pretrained())):
        raise TaskError(f"timm has no model {name!r}. timm.list_pretrained() lists them.")
    create = partial(_timm().create_model, name, pretrained="." in name)
    return lambda num_classes, **more: create(num_classes=num_classes, **more)


def pretrained_normalisation(source: Source) -> tuple[Any, Any] | None:
    """The mean and deviation that its weights expect."""
    if not (isinstance(source, str) and source.startswith(TIMM) and "." in source and ":" not in source):
        return None
    timm_factory(source)
    found = _timm().get_pretrained_cfg(source.removeprefix(TIMM))
    return found.mean, found.std
