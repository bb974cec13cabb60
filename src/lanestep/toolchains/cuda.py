"""NVIDIA's compilers: NVRTC from CUDA C++ to PTX, and ptxas from there to a cubin."""

import importlib.metadata
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from lanestep.core.errors import Location, ParseError, ToolError
from lanestep.toolchains.cache import cached, headers, stamp
from lanestep.toolchains.options import include_folders
from lanestep.toolchains.programs import find_nvidia_program, nvidia_wheel_folders, run_program

INSTALL_HINT = "pip install '.[cuda]' in lanestep's folder"
SECONDS = 300
_NVRTC_ERROR = re.compile(
    r"^(.+?)\((\d+)\): (?:catastrophic )?error(?: #[\w-]+)?: (.*)(?:\n  (.*)\n  ( *)\^)?", re.MULTILINE
)
_PTXAS_ERROR = re.compile(r"^ptxas (?:code\.ptx, line (\d+); )?(?:error|fatal) *: (.*)", re.MULTILINE)
_HOST_CODE = "; host code cannot be compiled, so put it within #ifndef __CUDACC_RTC__"


def nvrtc_version() -> str:
    try:
        return " ".join(map(importlib.metadata.version, ("nvidia-cuda-nvrtc", "cuda-bindings")))
    except importlib.metadata.PackageNotFoundError:
        raise ToolError(f"CUDA source needs NVRTC; install it with: {INSTALL_HINT}") from None


def ptxas() -> str:
    if path := find_nvidia_program("ptxas"):
        return path
    raise ToolError(f"this needs ptxas; install it with: {INSTALL_HINT}")


def to_ptx(text: str, name: str, arch: str, flags: Sequence[str]) -> tuple[str, str]:
    """The PTX, and any warnings."""
    own = [f"-I{folder / inner}" for folder in nvidia_wheel_folders("include") for inner in ("", "cccl")]

    def make() -> list[bytes]:
        with tempfile.TemporaryDirectory() as folder:
            source, out = Path(folder, "source"), Path(folder, "out")
            source.write_text(text, encoding="utf-8", errors="replace")
            child: list[str | Path] = [
                sys.executable,
                "-P",
                Path(__file__).with_name("nvrtc_process.py"),
                source,
                name,
                out,
            ]
            words = [f"-arch=compute_{arch[3:]}", "-lineinfo", *flags, *own]
            result = run_program([*child, *words], seconds=SECONDS, folder=folder, name="NVRTC")
            if not result.returncode:
                return [out.read_bytes(), result.stderr.encode()]
        if not (match := _NVRTC_ERROR.search(result.stderr)):
            raise ToolError("NVRTC failed: " + (result.stderr.strip().splitlines() or ["it crashed"])[-1])
        is_host = re.search('host function|could not open source file "(iostream|vector|string)', match[3])
        column = len(match[5]) + 1 if match[5] is not None else None
        raise ParseError(match[3] + _HOST_CODE * bool(is_host), Location(match[1], int(match[2]), column))

    key = ["nvrtc", nvrtc_version(), text, name, arch, flags, own, headers(text, include_folders(flags))]
    ptx, warnings = cached(key, make)
    return ptx.decode(errors="replace"), warnings.decode()


def to_cubin(ptx: str, arch: str, flags: Sequence[str], locate: Callable[[int], Location]) -> bytes:
    """`locate` tells the user's place for a line of the PTX."""

    def make() -> list[bytes]:
        with tempfile.TemporaryDirectory() as folder:
            # ptxas refuses other characters, even in comments, and may crash if the last line has no end.
            Path(folder, "code.ptx").write_bytes(ptx.encode("ascii", "replace") + b"\n")
            command = [ptxas(), f"-arch={arch}", "-lineinfo", *flags, "code.ptx", "-o", "code.cubin"]
            result = run_program(command, seconds=SECONDS, folder=folder)
            if not result.returncode:
                return [Path(folder, "code.cubin").read_bytes()]
        if not (match := _PTXAS_ERROR.search(result.stderr)):
            raise ToolError("ptxas failed: " + (result.stderr.strip().splitlines() or ["it crashed"])[-1])
        raise ParseError(match[2], locate(int(match[1])) if match[1] else None)

    return cached(["ptxas", stamp(ptxas()), ptx, arch, flags], make)[0]
