"""LLVM's assembler, linker and compiler, as they come in the ziglang wheel."""

import importlib.util
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from lanestep.core.errors import Location, ParseError, ToolError
from lanestep.toolchains.programs import run_program

INSTALL_HINT = "pip install '.[amd]' in lanestep's folder, or pip install ziglang rocm-llvm-python"
NVPTX = "nvptx64-nvidia-cuda"
_SECONDS = 120
_DIAGNOSTIC = re.compile(r"^(.*?):(\d+):(\d+): (?:fatal )?error: (.*)", re.MULTILINE)

# From the line and column of the text that a tool was given, and its message, to our error.
Blame = Callable[[int, int, str], ParseError]


def zig() -> str:
    package = importlib.util.find_spec("ziglang")
    path = shutil.which("zig", path=str(Path(package.origin).parent)) if package and package.origin else None
    if path is None:
        raise ToolError(f"AMD code and OpenCL C need LLVM's tools; install them with: {INSTALL_HINT}")
    return path


def clang(folder: str, flags: Sequence[str], source: str, text: str) -> tuple[str, str]:
    """Compile `text` as the file `source`. For AMD, unless the flags name a target. Returns what was printed, and the
    messages if it failed.
    """
    Path(folder, source).write_text(text, encoding="utf-8")
    command = [zig(), "clang", "-target", "amdgcn-amd-amdhsa", "-fno-color-diagnostics", *flags, source]
    result = run_program(command, seconds=_SECONDS, folder=folder)
    return result.stdout, (result.stderr or "the compiler crashed") if result.returncode else ""


def failed_lines(messages: str) -> set[int]:
    return {int(match[2]) for match in _DIAGNOSTIC.finditer(messages)}


def raise_first(messages: str, source: str, blame: Blame) -> None:
    if match := _DIAGNOSTIC.search(messages):
        if match[1] == source:
            raise blame(int(match[2]), int(match[3]), match[4])
        raise ParseError(match[4], Location(match[1], int(match[2]), int(match[3])))
    if messages:
        lines = messages.strip().splitlines()
        raise ParseError(next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[0]))


def build(
    text: str, source: str, flags: Sequence[str], blame: Blame, link_flags: Sequence[str] = ()
) -> tuple[bytes, bytes]:
    """A linked code object, without and with its debugging sections."""
    with tempfile.TemporaryDirectory() as folder:
        raise_first(clang(folder, [*flags, "-c", "-o", "code.o"], source, text)[1], source, blame)
        outputs = []
        for strip in (["--strip-debug"], []):
            link = [
                zig(),
                "ld.lld",
                "-shared",
                "--no-undefined",
                "-Bsymbolic",
                *strip,
                *link_flags,
                "code.o",
                "-o",
                "code.so",
            ]
            result = run_program(link, seconds=_SECONDS, folder=folder)
            raise_first(result.stderr if result.returncode else "", source, blame)
            outputs.append(Path(folder, "code.so").read_bytes())
        return outputs[0], outputs[1]
