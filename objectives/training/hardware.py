"""The devices that this process may use, and what they are good at."""

import ctypes
import gc
import math
import os
import platform
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from objectives.data import Data, Split
from objectives.errors import TaskError
from objectives.training.gpus import check_usable, has_bfloat16

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, which reads "max" when there is none
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def threads_for(workers: int) -> int:
    """Each worker's share of the cores, or fewer if OMP_NUM_THREADS says so."""
    share, limit = max(1, usable_cores() // workers), os.environ.get("OMP_NUM_THREADS", "")
    return min(share, int(limit) or share) if limit.isdecimal() else share


def find_devices(wanted: str) -> list[str]:
    """`wanted` is auto, cpu, cuda or cuda:N, where N counts within CUDA_VISIBLE_DEVICES."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if wanted == "cpu" or (wanted == "auto" and not gpus):
        return ["cpu"]
    if not (chosen := [gpu for gpu in gpus if wanted in ("auto", "cuda", gpu)]):
        seen = ", ".join(gpus) or "no GPU"
        raise TaskError(f"--device {wanted} is not available: torch sees {seen}. Try --device cpu.")
    check_usable(chosen)
    return chosen


def has_fast_bfloat16(device: str) -> bool:
    if device != "cpu":
        return has_bfloat16(device)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def free_memory(gpu: torch.device) -> int:
    """What this process could still take, counting what its allocator holds unused."""
    return torch.cuda.mem_get_info(gpu)[0] + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


def take_workspaces() -> None:
    """cuBLAS's, for the current stream. Taken within a step, they would split a large block that it needs again."""

    def take(_: object) -> None:
        torch.cuda.current_blas_handle()

    take(None)
    with torch.enable_grad():  # the backward pass has a thread, and so a workspace, of its own
        leaf = torch.empty(1, device="cuda", requires_grad=True)
        (view := leaf.view(1)).register_hook(take)
        torch.autograd.grad(view, leaf, leaf.detach())


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def tune_process(threads: int) -> None:
    """Process-wide settings for a process that only trains."""
    torch.set_num_threads(threads)
    torch.backends.cudnn.deterministic = True  # so that a resumed trial repeats itself
    torch.backends.cudnn.allow_tf32 = False  # float32 means float32: the rules work on small differences
    warnings.filterwarnings("ignore", "There is a performance drop")  # vmap's, of an operation that it loops over
    warnings.filterwarnings("ignore", "RNN module weights are not part of")  # a pack's never are
    torch.set_flush_denormal(True)  # dying units and moments would otherwise slow every operation on them
    if platform.libc_ver()[0] == "glibc":
        # By default it gives each large freed tensor back to the kernel, and faults it in again on the next step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def is_out_of_memory(error: BaseException) -> bool:
    phrases = ("out of memory", "can't allocate memory", "bad_alloc", "ALLOC_FAILED", "ALLOCATION_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(phrase in str(error) for phrase in phrases)


def place_data(data: Data, device: torch.device, budget: int) -> Data:
    """On the device if it fits in `budget` bytes. Otherwise it stays on the host."""
    splits = [split for split in (data.train, data.valid) if isinstance(split, Split)]
    if data.is_streamed or sum(tensor.nbytes for split in splits for tensor in split) > budget:
        return data
    train, valid = (Split(split.x.to(device), split.y.to(device)) for split in splits)
    return replace(data, train=train, valid=valid)
