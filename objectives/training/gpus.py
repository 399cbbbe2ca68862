"""Whether a GPU that torch counts can be used. Nothing here opens one."""

import re
import warnings

import torch

from objectives.errors import TaskError

_BFLOAT16_GENERATION = 8  # Ampere


def check_usable(gpus: list[str]) -> None:
    build = f"torch {torch.__version__}"
    with warnings.catch_warnings(action="ignore"):  # torch's own account of the same faults
        try:
            torch.cuda.init()
        except RuntimeError as error:
            cause = str(error).splitlines()[0].split(". ")[0]
            raise TaskError(
                f"the GPU cannot be used ({cause}). {build} needs an NVIDIA driver for CUDA {torch.version.cuda}. "
                "Update the driver, install a torch built for the CUDA version that nvidia-smi shows, "
                "or use --device cpu."
            ) from None
    if unfit := [gpu for gpu in gpus if not _has_kernels(gpu)]:
        major, minor = torch.cuda.get_device_capability(unfit[0])
        otherwise = "choose other cards with CUDA_VISIBLE_DEVICES" if unfit != gpus else "use --device cpu"
        raise TaskError(
            f"{build} has no kernels for {_named(unfit[0])}, whose compute capability is {major}.{minor}. "
            f"Install a torch built for it (for a V100 or older, one for CUDA 12.6), or {otherwise}."
        )


def has_bfloat16(gpu: str) -> bool:
    return torch.cuda.get_device_capability(gpu)[0] >= _BFLOAT16_GENERATION


def check_bfloat16(gpus: list[str], stored: bool) -> None:
    if unfit := [gpu for gpu in gpus if not has_bfloat16(gpu)]:
        asker, where = ("this study trains in", " under another --name") if stored else ("--precision asks for", "")
        raise TaskError(
            f"{asker} bfloat16, which {_named(unfit[0])} lacks. Use an A100 or newer, or --precision float32{where}."
        )


def _named(gpu: str) -> str:
    return f"{gpu} ({torch.cuda.get_device_name(gpu)})"


def _has_kernels(gpu: str) -> bool:
    """Machine code (sm) runs within its generation, and PTX (compute) on anything newer."""
    card = torch.cuda.get_device_capability(gpu)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(major), int(minor)) <= card and (kind == "compute" or int(major) == card[0])
        for kind, major, minor in built
    )
