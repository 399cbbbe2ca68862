"""Builds the mock driver. To try a command on it: python -m tests.gpu.mock -m study.launch --optimizer sgd-sa

MOCK_GPUS is the number of cards, and MOCK_DRIVER the newest CUDA that the driver runs (12040 for 12.4). MOCK_CC,
MOCK_MB and MOCK_TAKEN_MB give each card's compute capability, its memory, and what others hold of it.
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from objectives import cache

SOURCE = Path(__file__).with_name("mock_driver.cpp")
PACKAGES = Path(sysconfig.get_path("purelib"))
RUNTIME_HEADERS, TRITON_HEADERS = PACKAGES / "nvidia/cu13/include", PACKAGES / "triton/backends/nvidia/include"
_LEFT_TO_THE_REAL_LIBRARY = re.compile("ErrorString|ErrorName|GetVersion|CudartVersion|cudnnGetProperty")
_NVML = "Init Init_v2 DeviceGetHandleByPciBusId_v2 DeviceGetNvLinkRemoteDeviceType DeviceGetNvLinkRemotePciInfo_v2"


def environment(folder):
    """What a process needs to run on the mock. It has caches of its own: nothing timed here may serve a real card."""
    library = cache.made_once(folder / "libcuda.so.1", _build)
    return {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "TRITON_LIBCUDA_PATH": str(folder),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "STUDY_CACHE": str(folder / "cache"),
    }


def _build(library):
    def output(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=library.parent).stdout

    output("g++", "-std=c++17", "-w", "-fPIC", "-c", SOURCE, f"-I{RUNTIME_HEADERS}", f"-I{TRITON_HEADERS}")
    torch = [PACKAGES / f"torch/lib/lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python")]
    called = re.findall(r"U ((?:cuda|cublas|cudnn)\w+)", output("nm", "-D", "--undefined-only", *torch))
    driver = re.findall(r"\b(cu(?!File)[A-Z]\w+) *\(", (TRITON_HEADERS / "cuda.h").read_text())
    names = {name for name in called if not _LEFT_TO_THE_REAL_LIBRARY.search(name)}
    names |= {*driver, *(f"{name}_v2" for name in driver), *(f"nvml{name}" for name in _NVML.split())}
    names |= {"nvmlSystemGetCudaDriverVersion_v2"}
    names -= set(re.findall(r" T (\w+)", output("nm", "mock_driver.o")))
    (library.parent / "rest.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in sorted(names)))
    output("gcc", "-w", "-fPIC", "-c", "rest.c")
    output("g++", "-shared", "mock_driver.o", "rest.o", "-o", library, "-Wl,-soname,libcuda.so.1", "-ldl")
    for alias in ("libcuda.so", "libnvidia-ml.so.1"):
        (library.parent / alias).symlink_to("libcuda.so.1")


if __name__ == "__main__":
    kept = Path(tempfile.gettempdir()) / f"mock-cuda-{cache.digest(SOURCE.read_bytes(), PACKAGES)}"
    kept.mkdir(exist_ok=True)
    os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | environment(kept))
