"""Find outside programs, on the PATH or inside the makers' wheels, and run them with a time limit."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanestep.core.errors import ToolError


def nvidia_wheel_folders(kind: str) -> list[Path]:
    """The `bin`, `lib` or `include` folders of the installed NVIDIA wheels."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    return [folder for root in roots or () for folder in sorted(Path(root).glob(f"*/{kind}"), reverse=True)]


def find_nvidia_program(name: str) -> str | None:
    folders = [*map(str, nvidia_wheel_folders("bin")), os.environ.get("PATH", "")]
    return shutil.which(name, path=os.pathsep.join(folders))


def require_nvidia_program(name: str, wheel: str = "") -> str:
    if path := find_nvidia_program(name):
        return path
    raise ToolError(f"{name} is not installed; install it with: pip install nvidia-cuda-{wheel or name}")


def run_program(
    arguments: Sequence[str | Path],
    *,
    seconds: float = 600,
    folder: str | Path | None = None,
    name: str = "",
    environment: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            arguments,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            cwd=folder,
            env=environment and {**os.environ, **environment},
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name or arguments[0]} did not finish within {seconds:g} s") from None
    except OSError as error:
        raise ToolError(f"cannot run {arguments[0]}: {error.strerror}") from None
