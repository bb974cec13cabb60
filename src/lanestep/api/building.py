"""Make code for other targets: a package of variants, or a kernel moved to a later generation."""

from collections.abc import Sequence
from typing import NamedTuple

from lanestep.api.architectures import known_architecture
from lanestep.api.contest import difference
from lanestep.api.loading import source_job
from lanestep.api.running import Run, choose_kernel
from lanestep.compiling import packages, variants
from lanestep.compiling.languages import GLSL, PTX, Job
from lanestep.core.errors import Error, HazardError, KernelFault, Location, UnsupportedError
from lanestep.core.files import Buffer
from lanestep.core.module import FALLBACK, Module
from lanestep.targets.amd.processors import PROCESSORS
from lanestep.targets.nvidia import retargeting
from lanestep.targets.nvidia.generations import GENERATIONS
from lanestep.targets.nvidia.module import SassModule


def retarget(module: Module, arch: str, *, kernel: str | None = None) -> Module:
    """The same kernels for a later NVIDIA generation. `kernel` is a name or a pattern."""
    if not isinstance(module, SassModule) or known_architecture(arch) not in GENERATIONS:
        raise UnsupportedError("retarget moves a module of SASS to a later NVIDIA generation, and no other code")
    return retargeting.retarget(module, known_architecture(arch), kernel)


def job_of(data: Buffer, name: str, options: Sequence[str]) -> Job:
    if (job := source_job(data, name, options)) is None or job.language in (PTX, GLSL):
        raise UnsupportedError("variants are written in CUDA, HIP or OpenCL C, as .cu, .hip or .cl", Location(name))
    return job


def package(job: Job, archs: Sequence[str], is_bundle: bool) -> bytes:
    archs = list(dict.fromkeys(map(known_architecture, archs)))
    if any(it not in PROCESSORS or not is_bundle for it in archs):
        raise UnsupportedError("--arch picks AMD targets for a bundle; a fatbin's fallback runs on all of NVIDIA's")
    return packages.make_bundle(job, archs) if is_bundle else packages.make_fatbin(job)


class Trial(NamedTuple):
    variant: str
    problems: list[str]
    inexact: Sequence[str] = ()


class Launching(NamedTuple):
    """As on the command line."""

    kernel: str | None
    arguments: Sequence[str]
    grid: str | None
    block: str | None
    shared: str | None
    sanitize: Sequence[str]


def _run(job: Job, arch: str, variant: str, given: Launching) -> tuple[Run, Sequence[str], bool]:
    """With what was inexact, and whether any array changed."""
    plan = Run(choose_kernel(variants.compile_variant(job, arch, None, variant), given.kernel), given.arguments)
    grid, block, shared = (plan.option(it, getattr(given, it)) for it in ("grid", "block", "shared"))
    before = [it.tobytes() for it in plan.arrays.values()]
    arguments = [*plan.values.values()]
    result = plan.kernel.launch(grid, block, arguments, shared=shared, threads=1, sanitize=given.sanitize)
    return plan, result.inexact, before != [it.tobytes() for it in plan.arrays.values()]


def _trial(job: Job, arch: str, given: Launching, tolerance: float) -> Trial:
    expected, _, has_changed = _run(job, arch, FALLBACK, given)
    try:
        found, inexact, _ = _run(job, arch, arch, given)
    except (KernelFault, HazardError) as error:
        return Trial(arch, [str(error)])
    differences = ((name, difference(it, expected.arrays[name], tolerance)) for name, it in found.arrays.items())
    problems = [f"{name}: {text}" for name, text in differences if text]
    problems += [it.message for it in found.verdicts() if it.wrong]
    idle = ["the fallback changes no array, so these arguments test nothing"] * (not has_changed)
    return Trial(arch, problems or idle, inexact)


def try_variants(job: Job, given: Launching, tolerance: float) -> list[Trial]:
    """Each on the emulator, beside the fallback as it is compiled for the same target."""
    if not (archs := variants.natives(job)):
        hint = "put native code within #if NATIVE_SM_90 or the like"
        raise UnsupportedError(f"this source has no variants; {hint}", Location(job.file))
    try:
        return [_trial(job, it, given, tolerance) for it in archs]
    except Error as error:
        error.location = error.location or Location(job.file)
        raise
