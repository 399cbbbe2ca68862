"""Compiles a step, once on each machine. On the CPU the result is a library that runs with no Python."""

import hashlib
import logging
import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Sequence
from functools import cache as remembered
from pathlib import Path

import torch
from torch import Tensor

import objectives
from objectives import cache
from objectives.training.packed.step import Step
from objectives.training.setup import Listener


def has_compiler() -> bool:
    return shutil.which(os.environ.get("CXX", "g++")) is not None


def compile_step(step: Step, example: Sequence[Tensor], identity: object, listener: Listener) -> Step:
    """`identity` names a step made of our own code alone, which can then be found in the cache without tracing it."""
    trace, device = remembered(lambda: _trace(step, example)), example[0].device
    build, load = (_build_kernels, _load_kernels) if device.type == "cuda" else (_build_library, _load_library)
    machine: object = sorted(torch.cpu.get_capabilities().items()), torch.get_num_threads()
    if device.type == "cuda":
        _configure_inductor()
        machine = device.index, torch.cuda.get_device_name(device), sys.version_info[:2]

    def make(path: Path) -> None:
        with warnings.catch_warnings(action="ignore"):
            build(trace(), example, path)

    with listener.busy("compiling the training step, which is done once on each machine"):
        parts = (identity, own_source()) if identity else _contents(trace())
        layout = [(t.shape, t.stride(), t.dtype) for t in example]
        path = cache.folder("steps") / f"{cache.digest(parts, torch.__version__, machine, layout)}.pt2"
        cache.made_once(path, make)
    try:
        return load(path)
    except Exception:
        path.unlink(missing_ok=True)
        raise


def _build_library(graph: torch.fx.GraphModule, example: Sequence[Tensor], path: Path) -> None:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns that there is no GPU
    program, options = torch.export.export(graph, tuple(example)), {"aot_inductor.precompile_headers": True}
    torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


def _load_library(path: Path) -> Step:
    # The public loader imports the whole compiler, which takes seconds.
    library = torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)
    return lambda *arguments: library.run(list(arguments))


def _build_kernels(graph: torch.fx.GraphModule, example: Sequence[Tensor], path: Path) -> None:
    from torch._inductor import standalone_compile

    compiled = standalone_compile(graph, list(example), dynamic_shapes="from_example_inputs")
    compiled.save(path=str(path), format="binary")


def _load_kernels(path: Path) -> Step:
    from torch._inductor import CompiledArtifact

    return CompiledArtifact.load(path=str(path), format="binary")


def _configure_inductor() -> None:
    from torch._inductor import config
    from torch._inductor.runtime.cache_dir_utils import cache_dir, default_cache_dir

    config.deterministic = True  # or it picks reductions by timing them, and each sums in its own order
    if cache_dir() == default_cache_dir():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.folder("kernels"))
    # It lists the kernels that it did not time.
    logging.getLogger("torch._inductor.codegen.wrapper").setLevel(logging.ERROR)
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton's default, which it warns of unless it is stated
    # Triton's C code includes Python's headers too late, which gcc warns of unless they count as the system's.
    os.environ.setdefault("C_INCLUDE_PATH", sysconfig.get_path("include"))


def _trace(step: Step, example: Sequence[Tensor]) -> torch.fx.GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(step)(*example)


def _contents(graph: torch.fx.GraphModule) -> tuple[str, str]:
    constants = hashlib.sha256()
    for node in graph.graph.find_nodes(op="get_attr"):
        tensor = getattr(graph, node.target).detach()
        constants.update(f"{tensor.shape}{tensor.dtype}".encode())
        constants.update(tensor.cpu().flatten().view(torch.uint8).numpy().tobytes())
    return graph.code, constants.hexdigest()


@remembered
def own_source() -> str:
    root = Path(objectives.__file__).parent
    files = sorted(path for part in ("models", "optimizers", "training") for path in (root / part).rglob("*.py"))
    return cache.digest([path.read_bytes() for path in (*files, root / "randomness.py", root / "data/labels.py")])
