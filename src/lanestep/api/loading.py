"""Find out what an input is, and hand it to its target."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType

from lanestep.core.errors import Error, Location, ParseError, UnsupportedError, quoted
from lanestep.core.files import decode_text, read_file
from lanestep.core.module import Module
from lanestep.core.target import Target
from lanestep.source.outline import read_source
from lanestep.targets.amd.code_object import BUNDLE_MAGIC, MACHINE_AMDGPU, bundle_entries
from lanestep.targets.amd.processors import PROCESSORS
from lanestep.targets.nvidia.assembler import assemble_source
from lanestep.targets.nvidia.cubin.writer import write_cubin
from lanestep.targets.nvidia.module import SassModule
from lanestep.targets.nvidia.target import ARCHITECTURES, SassTarget, sass_target

Input = str | os.PathLike[str] | bytes | bytearray | memoryview
_ELF, _FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"
_NAMED_TARGET = re.compile(
    r'^[^\S\n]*(?:/\*.*?\*/\s*)?(?:\.target\s+|\.amdgcn_target\s+"amdgcn[\w-]*-)(\w+)', re.MULTILINE | re.IGNORECASE
)
_OPENCL_KERNEL = re.compile(r"\b(__)?kernel\s+(void|__attribute__)\b|\bvoid\s+(__)?kernel\b")
# Assembly may quote its OpenCL source in comments.
_DIRECTIVE = re.compile(r"^[ \t]*\.(target|kernel|amdgcn_target|amdhsa_kernel|text)\b", re.MULTILINE | re.IGNORECASE)
_COMPILED_LANGUAGES = {".cu": "CUDA", ".ptx": "PTX"}


@dataclass(frozen=True)
class Request:
    """What the user has said about an input."""

    arch: str | None = None
    wave_size: int | None = None
    options: Sequence[str] = ()


def _known(arch: str) -> str:
    name = str(arch).strip().lower()
    if name not in (*ARCHITECTURES, *PROCESSORS):
        supported = ", ".join((*ARCHITECTURES, *PROCESSORS))
        raise UnsupportedError(f"the architecture {quoted(name)} is not supported; these are: {supported}", near=name)
    return name


def _sass_target(name: str, wave_size: int | None) -> SassTarget:
    if wave_size not in (None, SassTarget.wave_size):
        raise UnsupportedError(f"{name} has waves of {SassTarget.wave_size} lanes, not {wave_size}")
    return sass_target(name)


def _amd() -> ModuleType:
    """Imported late, so that SASS does not wait for AMD's meanings."""
    from lanestep.targets.amd import building

    return building


def target(arch: str, *, wave_size: int | None = None) -> Target:
    """The instruction set with this name, such as "sm_90" or "gfx1100"."""
    name = _known(arch)
    if name in ARCHITECTURES:
        return _sass_target(name, wave_size)
    from lanestep.targets.amd.target import AmdTarget

    return AmdTarget(PROCESSORS[name].with_wave_size(wave_size))


def _chosen_architecture(text: str, request: Request, file: str) -> str | None:
    match = _NAMED_TARGET.search(text)
    if match is None:
        return request.arch and _known(request.arch)
    start = match.start(1)
    where = Location(file, text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start))
    try:
        named = _known(match[1])
    except Error as error:
        raise UnsupportedError(error.message, where) from None
    chosen = _known(request.arch or named)
    # Hand-written code often suits several of one vendor's processors, and the assembler says where it does not.
    if (chosen in PROCESSORS) != (named in PROCESSORS):
        raise ParseError(f"this file is for {named}, and {chosen} was asked for", where)
    return chosen


def _assemble(text: str, request: Request, file: str) -> Module:
    text = re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "")
    name = _chosen_architecture(text, request, file)
    if name in PROCESSORS:
        module: Module = _amd().assemble(text, name, request.wave_size, file)
        return module
    source = read_source(text, file)
    if name is None:
        raise ParseError("no target is named; add a line such as '.target sm_90', or give --arch", Location(file, 1, 1))
    chosen = _sass_target(name, request.wave_size)
    image, kernels = assemble_source(source, chosen._table)
    return SassModule(chosen, image, write_cubin(image), kernels)


def assemble(text: str, *, arch: str | None = None, wave_size: int | None = None) -> Module:
    """Assemble source. `arch` stands in for its .target line."""
    if not isinstance(text, str):
        raise ParseError(f"assemble takes text, not {type(text).__name__}; load takes paths and bytes")
    return _assemble(text, Request(arch, wave_size), "<text>")


def _read_cubin(data: bytes, request: Request) -> Module:
    from lanestep.targets.nvidia.cubin.reader import base_architecture, read_cubin  # pyelftools is slow to import

    found = _known(base_architecture(data))
    if request.arch is not None and _known(request.arch).rstrip("a") != found:
        raise UnsupportedError(f"this cubin is for {found}, not {request.arch}")
    image = read_cubin(data)
    return SassModule(_sass_target(_known(image.arch), request.wave_size), image, data)


def _read_code_object(data: bytes, request: Request) -> Module:
    name = request.arch and _known(request.arch)
    if name in ARCHITECTURES:
        raise UnsupportedError(f"this is an AMD code object, and {name} was asked for")
    module: Module = _amd().read_binary(data, name, request.wave_size)
    return module


def _from_bundle(data: bytes, request: Request) -> Module:
    entries = list(bundle_entries(data))
    fitting = [code for name, code in entries if request.arch is None or name == _known(request.arch)]
    if len(fitting) != 1:
        names = ", ".join(name for name, _ in entries) or "no AMD code"
        raise UnsupportedError(f"this bundle holds {names}; pick one with --arch")
    return _read_code_object(fitting[0], request)


def _compile_opencl(text: str, request: Request, file: str) -> Module:
    if request.arch is None or _known(request.arch) not in PROCESSORS:
        raise UnsupportedError("OpenCL C needs an AMD target; name one, as in --arch gfx1100")
    module: Module = _amd().compile_opencl(text, _known(request.arch), request.wave_size, file, request.options)
    return module


def load_bytes(data: bytes, request: Request, name: str) -> Module:
    """`name` is what messages call the input."""
    try:
        if data and data[:4] == _ELF[: len(data)]:
            is_amd = int.from_bytes(data[18:20], "little") == MACHINE_AMDGPU
            return (_read_code_object if is_amd else _read_cubin)(data, request)
        if data.startswith(BUNDLE_MAGIC):
            return _from_bundle(data, request)
        if data.startswith(b"CCOB"):
            raise UnsupportedError(
                "compressed offload bundles cannot be read yet; unpack it with clang-offload-bundler"
            )
        if data.startswith(_FATBIN):
            raise UnsupportedError("fatbins cannot be read yet; extract the cubins with: cuobjdump -xelf all FILE")
        suffix = os.path.splitext(name)[1].lower()
        if language := _COMPILED_LANGUAGES.get(suffix):
            raise UnsupportedError(
                f"{language} cannot be compiled yet; make a cubin with: nvcc -cubin -arch=sm_90 FILE"
            )
        text = decode_text(data, name)
        looks_like_opencl = name.startswith("<") and _OPENCL_KERNEL.search(text) and not _DIRECTIVE.search(text)
        is_opencl = suffix == ".cl" or looks_like_opencl
        return (_compile_opencl if is_opencl else _assemble)(text, request, name)
    except Error as error:
        error.location = error.location or Location(name)
        raise


def _read(source: Input) -> tuple[bytes, str]:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source), "<bytes>"
    if not isinstance(source, str | os.PathLike):
        raise UnsupportedError(f"expected a path or bytes, not {type(source).__name__}")
    return read_file(source), os.fspath(source)


def load(
    source: Input, *, arch: str | None = None, wave_size: int | None = None, options: Sequence[str] | str = ()
) -> Module:
    """Read a binary, assembly or OpenCL C, from a path or from bytes. `options` are for the OpenCL compiler."""
    data, name = _read(source)
    return load_bytes(data, Request(arch, wave_size, options.split() if isinstance(options, str) else options), name)


def modules(source: Input) -> Iterator[Module]:
    """The code objects in a bundle, for the processors that lanestep knows. Any other file is one module."""
    data, name = _read(source)
    parts = (
        [code for arch, code in bundle_entries(data) if arch in PROCESSORS] if data.startswith(BUNDLE_MAGIC) else [data]
    )
    for part in parts:
        yield load_bytes(part, Request(), name)
