"""Find out what an input is, and hand it to its target."""

import os
from collections.abc import Iterator

from lanestep.core.errors import Error, Location, ParseError, UnsupportedError, quoted
from lanestep.core.files import decode_text, read_file
from lanestep.core.module import Module
from lanestep.core.target import Target
from lanestep.source.outline import read_source
from lanestep.targets.nvidia.assembler import assemble_source
from lanestep.targets.nvidia.cubin.writer import write_cubin
from lanestep.targets.nvidia.module import SassModule
from lanestep.targets.nvidia.target import ARCHITECTURES, SassTarget, sass_target

Input = str | os.PathLike[str] | bytes | bytearray | memoryview
_ELF, _FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"
_COMPILED_LANGUAGES = {".cu": "CUDA", ".ptx": "PTX"}


def _sass_target(arch: str) -> SassTarget:
    name = str(arch).strip().lower()
    if name not in ARCHITECTURES:
        raise UnsupportedError(
            f"the architecture {quoted(name)} is not supported; these are: {', '.join(ARCHITECTURES)}", near=name
        )
    return sass_target(name)


def target(arch: str, *, wave_size: int | None = None) -> Target:
    """The instruction set with this name, such as "sm_90"."""
    found = _sass_target(arch)
    if wave_size not in (None, found.wave_size):
        raise UnsupportedError(f"{found.name} has waves of {found.wave_size} lanes, not {wave_size}")
    return found


def _assemble(text: str, arch: str | None, file: str) -> Module:
    source = read_source(text, file)
    if arch is not None:
        chosen = _sass_target(arch)
    elif source.target:
        with source.target.blamed():
            chosen = _sass_target(source.target.directive[1])
    else:
        raise ParseError(
            f"no target is named; add the line '.target {ARCHITECTURES[0]}', or give --arch", Location(file, 1, 1)
        )
    if source.target and source.target.directive[1].lower().rstrip("a") != chosen.name.rstrip("a"):
        raise source.target.error(f"this file is for {source.target.directive[1]}, and {chosen.name} was asked for")
    image, kernels = assemble_source(source, chosen._table)
    return SassModule(chosen, image, write_cubin(image), kernels)


def assemble(text: str, *, arch: str | None = None) -> Module:
    """Assemble source. `arch` stands in for its .target line."""
    if not isinstance(text, str):
        raise ParseError(f"assemble takes text, not {type(text).__name__}; load takes paths and bytes")
    return _assemble(text, arch, "<text>")


def _read_cubin(data: bytes, arch: str | None) -> Module:
    from lanestep.targets.nvidia.cubin.reader import base_architecture, read_cubin  # pyelftools is slow to import

    found = _sass_target(base_architecture(data))
    if arch is not None and _sass_target(arch).name.rstrip("a") != found.name:
        raise UnsupportedError(f"this cubin is for {found.name}, not {arch}")
    image = read_cubin(data)
    return SassModule(_sass_target(image.arch), image, data)


def load_bytes(data: bytes, arch: str | None, name: str) -> Module:
    """`name` is what messages call the input."""
    try:
        if data and data[:4] == _ELF[: len(data)]:
            return _read_cubin(data, arch)
        if data.startswith(_FATBIN):
            raise UnsupportedError("fatbins cannot be read yet; extract the cubins with: cuobjdump -xelf all FILE")
        if language := _COMPILED_LANGUAGES.get(os.path.splitext(name)[1].lower()):
            raise UnsupportedError(
                f"{language} cannot be compiled yet; make a cubin with: nvcc -cubin -arch=sm_90 FILE"
            )
        return _assemble(decode_text(data, name), arch, name)
    except Error as error:
        error.location = error.location or Location(name)
        raise


def load(source: Input, *, arch: str | None = None) -> Module:
    """Read a cubin or an assembly file, from a path or from bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return load_bytes(bytes(source), arch, "<bytes>")
    if not isinstance(source, str | os.PathLike):
        raise UnsupportedError(f"load takes a path or bytes, not {type(source).__name__}")
    return load_bytes(read_file(source), arch, os.fspath(source))


def modules(source: Input) -> Iterator[Module]:
    """The code objects in a file. A cubin or an assembly file is one."""
    yield load(source)
