"""Compiles a step. On the CPU the result is a cached library, which loads in milliseconds and runs with no Python."""

import hashlib
import logging
import os
import shutil
import warnings
from collections.abc import Sequence
from functools import cache as remembered
from pathlib import Path

import torch
from torch import Tensor

import objectives
from objectives import cache
from objectives.training.packed.step import Step


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def compile_step(step: Step, example: Sequence[Tensor], identity: str | None) -> Step:
    """`identity` names a step made of our own code alone, which can then be found in the cache without tracing it."""
    if example[0].is_cuda:
        compiled = torch.compile(_trace(step, example), dynamic=False, fullgraph=True)
        compiled(*example)
        return compiled

    trace = remembered(lambda: _trace(step, example))

    def build(path: Path) -> None:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that there is no GPU
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.export(trace(), tuple(example))
            torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=_OPTIONS)

    parts = (identity, own_source()) if identity else _contents(trace())
    machine = torch.__version__, sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads()
    layout = [(t.shape, t.stride(), t.dtype) for t in example]
    path = cache.made_once(cache.folder("steps") / f"{cache.digest(parts, machine, layout, _OPTIONS)}.pt2", build)
    try:
        # The public loader imports the whole compiler, which takes seconds.
        library = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    except RuntimeError:
        path.unlink(missing_ok=True)
        raise
    return lambda *arguments: library.run(list(arguments))


_OPTIONS = {"aot_inductor.precompile_headers": True}


def _trace(step: Step, example: Sequence[Tensor]) -> torch.fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step)(*example)


def _contents(graph: torch.fx.GraphModule) -> tuple[str, str]:
    constants = hashlib.sha256()
    for node in graph.graph.find_nodes(op="get_attr"):
        tensor = getattr(graph, node.target).detach()
        constants.update(f"{tensor.shape}{tensor.dtype}".encode())
        constants.update(tensor.flatten().view(torch.uint8).numpy().tobytes())
    return graph.code, constants.hexdigest()


def own_source() -> str:
    root = Path(objectives.__file__).parent
    files = sorted(path for part in ("models", "optimizers", "training") for path in (root / part).rglob("*.py"))
    return cache.digest([path.read_bytes() for path in (*files, root / "randomness.py", root / "data/labels.py")])
