"""The names of the targets."""

from lanestep.core.errors import UnsupportedError, quoted
from lanestep.targets.amd.processors import PROCESSORS
from lanestep.targets.nvidia.generations import GENERATIONS, SUPPORTED


def known_architecture(arch: str) -> str:
    name = str(arch).strip().lower()
    if name not in (*GENERATIONS, *PROCESSORS):
        supported = ", ".join((SUPPORTED, *PROCESSORS))
        raise UnsupportedError(f"the architecture {quoted(name)} is not supported; these are: {supported}", near=name)
    return name
