"""OpenCL kernels with their inputs, and what PoCL makes of them: the outside results for AMD's meanings."""

import json
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import lanestep
from lanestep.core.types import TYPES, Array
from lanestep.toolchains.opencl_device import devices

DATA = Path(__file__).parents[1] / "tests" / "data"
# Units in the last place by which two results may differ, each within OpenCL's bound.
_ULPS = {"ieee_div_sqrt": 6, "float_math": 10, "double_math": 14}
_TYPES = {"char": "i8", "short": "i16", "int": "i32", "long": "i64", "float": "f32", "double": "f64"}


class Case(NamedTuple):
    file: str
    kernel: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    a: Array
    b: Array
    out: Array
    n: int
    local_bytes: int = 0


def _portable_cases() -> list[Case]:
    arrays, source = np.load(DATA / "hopper" / "kernels.npz"), (DATA / "portable.cl").read_text()
    cases = []
    for row in json.loads((DATA / "hopper" / "kernels.json").read_text()):
        if re.search(rf"[( ]{row['kernel']}[,(]", source):
            grid, block = (tuple(np.atleast_1d(row[key]).tolist()) for key in ("grid", "block"))
            data = arrays[row["a"]], arrays[row["b"]], np.zeros_like(arrays[row["kernel"]])
            cases.append(Case("portable.cl", row["kernel"], grid, block, *data, row["n"], row["shared"]))
    return cases


def _operation_cases() -> list[Case]:
    rng, cases = np.random.default_rng(0), []
    names = [
        f"{name}_by_{unit}" for name in (*_TYPES, "uchar", "ushort", "uint", "ulong") for unit in ("lane", "block")
    ]
    for name in (*names, "short2_by_lane", "ushort2_by_lane", "float2_by_lane"):
        type = TYPES[_TYPES[name.partition("_")[0].removeprefix("u").rstrip("2")]]
        a, b = rng.normal(0, 4, (2, 1024)).round(3) if type.is_float else rng.integers(-(2**63), 2**63 - 1, (2, 1024))
        a[::7], b[::5] = b[::7], a[::5] // 64  # some equal, and some small
        shape = ((2,), (100,)) if name.endswith("lane") else ((100,), (2,))
        cases.append(
            Case(
                "operations.cl",
                name,
                *shape,
                a.astype(type.dtype),
                b.astype(type.dtype),
                np.zeros(16000, type.dtype),
                256,
            )
        )
    return cases


CASES = {case.kernel: case for case in (*_portable_cases(), *_operation_cases())}


def pocl_device() -> Any:
    return next((device for device in devices() if "Portable" in device.platform.name), None)


@cache
def pocl_program(text: str) -> Any:
    import pyopencl

    return pyopencl.Program(pyopencl.Context([pocl_device()]), text).build(["-w"])


def run_on_pocl(
    text: str, name: str, grid: Sequence[int], block: Sequence[int], arrays: Sequence[Array], *others: Any
) -> Array:
    """What the last array holds afterwards. The arrays are the kernel's first arguments, and are left as they are."""
    import pyopencl as cl

    program, out = pocl_program(text), np.empty_like(arrays[-1])
    queue = cl.CommandQueue(program.context)
    buffers = [cl.Buffer(program.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in arrays]
    threads = tuple(blocks * size for blocks, size in zip(grid, block, strict=True))
    cl.Kernel(program, name)(queue, threads, block, *buffers, *others)
    cl.enqueue_copy(queue, out, buffers[-1])
    return out


@cache
def expected(name: str) -> Array:
    import pyopencl as cl

    case = CASES[name]
    text, local = (DATA / case.file).read_text(), [cl.LocalMemory(case.local_bytes)] if case.local_bytes else []
    return run_on_pocl(text, name, case.grid, case.block, (case.a, case.b, case.out), np.int32(case.n), *local)


@cache
def compiled(file: str, arch: str, level: str = "-O2", wave_size: int | None = None) -> lanestep.Module:
    return lanestep.load(DATA / file, arch=arch, wave_size=wave_size, options=[level, "-w"])


def differences(kernel: lanestep.Kernel) -> list[tuple[int, Any, Any]]:
    """Where the emulator's result is not PoCL's: the index, ours and theirs."""
    case = CASES[kernel.name]
    out, wanted = case.out.copy(), expected(kernel.name)
    local = [lanestep.Local(case.local_bytes)] if case.local_bytes else []
    kernel.launch(case.grid, case.block, [case.a, case.b, out, case.n, *local])
    right = (out == wanted) | ((out != out) & (wanted != wanted))
    if kernel.name in _ULPS:
        with np.errstate(invalid="ignore"):
            right |= abs(out - wanted) <= _ULPS[kernel.name] * np.spacing(abs(wanted))
    return [(int(index), out.flat[index], wanted.flat[index]) for index in np.flatnonzero(~right)]
