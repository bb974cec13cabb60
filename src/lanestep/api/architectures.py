"""The names of the targets."""

import contextlib
from functools import cache

from lanestep.core.errors import Error, UnsupportedError, quoted
from lanestep.targets.amd.processors import PROCESSORS
from lanestep.targets.nvidia.generations import GENERATIONS, SUPPORTED

NATIVE = "native"  # stands for the GPU of this machine


@cache
def _native() -> str:
    from lanestep.targets.amd.opencl_device import devices, processor_of
    from lanestep.targets.nvidia.driver import device

    try:
        return device().arch
    except Error as error:
        with contextlib.suppress(Error, StopIteration):
            return next(it for it in map(processor_of, devices()) if it in PROCESSORS)
        raise type(error)(f"{error.message}; nor does OpenCL show an AMD GPU") from None


def known_architecture(arch: str) -> str:
    name = str(arch).strip().lower()
    name = _native() if name == NATIVE else name
    if name not in (*GENERATIONS, *PROCESSORS):
        supported = ", ".join((SUPPORTED, *PROCESSORS))
        raise UnsupportedError(f"the architecture {quoted(name)} is not supported; these are: {supported}", near=name)
    return name
