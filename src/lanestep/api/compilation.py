"""A source, its intermediate code and its machine code, linked by line."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanestep.analysis.performance import occupancy_of
from lanestep.api.architectures import PORTABLE, known_architecture
from lanestep.api.loading import Request, is_binary, load_bytes, source_job
from lanestep.compiling.languages import GLSL, Job
from lanestep.core.errors import Location, ParseError, UnsupportedError
from lanestep.core.files import Buffer, decode_text
from lanestep.core.module import Kernel, Module
from lanestep.core.timing import Occupancy
from lanestep.targets import spirv
from lanestep.toolchains import glsl


class Row(NamedTuple):
    """An instruction. `number` is its address, or in intermediate code its line."""

    number: int
    text: str
    location: Location | None  # in the user's file, if it was inlined from a header
    calls: Sequence[Location] = ()  # its own line, and then the calls into which that was inlined
    intermediate: int | None = None


class Compiled(NamedTuple):
    name: str
    resources: Mapping[str, int]
    occupancy: Occupancy | None
    intermediate: Sequence[Row]
    code: Sequence[Row]


class Build(NamedTuple):
    target: str
    options: Sequence[str]
    variant: str | None
    intermediate_name: str
    warnings: str
    kernels: Sequence[Compiled]


def compiled(kernel: Kernel, block: Sequence[int] | None) -> Compiled:
    origin, code = kernel._module._origin, []
    for it in kernel._explained():
        place = kernel._place(it.address)
        code.append(Row(it.address, str(it), place.location, place.calls, place.intermediate))
    between, used = origin and origin.intermediate, {it.intermediate for it in code}
    rows = [
        Row(number, " ".join(between.lines[number - 1].split()), where)
        for number, where in (between.sources.items() if between else ())
        if between
        and between.lines[number - 1].strip() != ".sass"
        and (between.owners[number] == kernel.name or number in used)
    ]
    occupancy = occupancy_of(kernel, block, 0) if kernel._IS_MACHINE_CODE else None
    return Compiled(kernel.name, kernel._resources(), occupancy, rows, code)


def _shader(job: Job, arch: str | None, options: Sequence[str]) -> Build:
    found = glsl.compile_shader(job.text, job.file, options)
    between = [Row(*it) for it in found.lines]
    resources, code = glsl.amd_listing(found, known_architecture(arch)) if arch not in (None, "spirv") else ({}, [])
    main = Compiled("main", resources, None, between, [Row(*it, None) for it in code])
    return Build(arch or "spirv", options, None, "SPIR-V", "", [main])


def _from_spirv(module: Module, request: Request, block: Sequence[int] | None) -> Build:
    from lanestep.compiling.lowering import is_shader, lowered

    if (arch := known_architecture(request.arch or spirv.NAME)) in PORTABLE:
        raise UnsupportedError("name the target that this SPIR-V is to go to, as in --arch gfx1100 or --arch gen12")
    names, kernels = module._matching(request.kernel or "*", list(module.kernels)), []
    made = None if is_shader(module) else lowered(module, arch)
    for name in names:
        between = [Row(it.address, str(it), None) for it in module.kernels[name].instructions]
        if made:
            found = compiled(made[name], block)
        else:
            for finding in (it for it in module.check() if it.severity == "error"):
                raise ParseError(finding.message, finding.location)
            resources, code = glsl.amd_listing(glsl.Shader(module.binary(), module.text(), []), arch, name)
            found = Compiled(name, resources, None, [], [Row(*it, None) for it in code])
        kernels.append(found._replace(intermediate=between, code=[Row(*it[:2], None) for it in found.code]))
    return Build(arch, request.options, None, "SPIR-V", "", kernels)


def compile_builds(
    data: Buffer, name: str, requests: Sequence[Request], block: Sequence[int] | None
) -> tuple[Job, list[Build]]:
    job = source_job(data, name, ())
    is_text = not job and not is_binary(data) and spirv.is_text(decode_text(bytes(data), name))
    if is_text or spirv.is_module(data[:4]):
        modules = (load_bytes(data, Request(options=it.options), name) for it in requests)
        return Job("SPIR-V", "", name), [_from_spirv(*pair, block) for pair in zip(modules, requests, strict=True)]
    if job is None:
        kinds = ".cu, .hip, .cl, .ptx, .comp, .spv or .spvasm"
        raise UnsupportedError(f"compile takes source, as {kinds}; dis lists other files", Location(name))
    builds = []
    for request in requests:
        if job.language == GLSL:
            builds.append(_shader(job, request.arch, request.options))
            continue
        module = load_bytes(data, request, name)
        names = module.kernels if request.kernel is None else module._matching(request.kernel, list(module.kernels))
        if not names:
            hint = "a template must be instantiated" if "template" in job.text else "device functions are not listed"
            raise UnsupportedError(f"this source has no kernel; {hint}", Location(name))
        origin, kernels = module._origin, [compiled(module.kernels[it], block) for it in names]
        between = origin.intermediate.name if origin and origin.intermediate else ""
        warnings = origin.warnings if origin else ""
        builds.append(Build(module.target.name, request.options, module.variant, between, warnings, kernels))
    return job, builds
