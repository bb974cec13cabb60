"""Make a module from a code object, a bundle, lanestep source, plain LLVM assembly, a listing or OpenCL C."""

import bisect
import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial

from lanestep.core.errors import Location, ParseError, UnsupportedError, did_you_mean
from lanestep.core.launch import DefaultLaunch
from lanestep.core.origin import Origin
from lanestep.core.symbols import Symbols
from lanestep.source.outline import read_source, unknown_directive
from lanestep.targets.amd import assembler, listing
from lanestep.targets.amd.code_object import read_code_object, source_lines
from lanestep.targets.amd.module import AmdModule
from lanestep.targets.amd.processors import PROCESSORS, Processor
from lanestep.toolchains import llvm

_SOURCE = "code.s"
_TARGET_FEATURES = re.compile(r'\.amdgcn_target\s+"[\w-]+((?::\w+[+-])*)"')
_MAX_WAIT_ROUNDS = 20


def read_binary(data: bytes, name: str | None, wave_size: int | None) -> AmdModule:
    """The processor is the one in the file's flags, unless `name` says otherwise."""
    code = read_code_object(data)
    known = {processor.elf_number: processor for processor in PROCESSORS.values()}
    if name is None and code.processor_number not in known:
        raise UnsupportedError(
            f"this code object is for AMD processor {code.processor_number:#x};"
            f" these are supported: {', '.join(PROCESSORS)}"
        )
    processor = PROCESSORS[name] if name else known[code.processor_number]
    own = code.kernels[0].descriptor.wave_size if code.kernels and processor.has_wave32 else None
    return AmdModule(processor.with_wave_size(wave_size or own), code, data)


def _locator(debug: bytes, place: Callable[[Location], Location | None]) -> Callable[[int], Location | None]:
    lines = cache(lambda: sorted(source_lines(debug).items(), key=lambda it: it[0]))

    def locate(address: int) -> Location | None:
        index = bisect.bisect_right(lines(), address, key=lambda it: it[0]) - 1
        return place(lines()[index][1]) if index >= 0 and lines()[index][1].line else None

    return locate


def _plain(text: str, processor: Processor, file: str) -> AmdModule:
    text = listing.from_foreign_listing(text) if listing.is_foreign_listing(text) else text
    features = match[1] if (match := _TARGET_FEATURES.search(text)) else ""
    flags = [f"-mcpu={processor.name}{features}", *processor.flags[1:], *["-g"] * (".file" not in text)]
    flags.append("-I" + os.path.dirname(os.path.abspath(file)))
    pins = [f"--section-start={name}={address}" for name, address in listing.PIN.findall(text)]
    binary, debug = llvm.build(
        text, _SOURCE, flags, lambda line, column, message: ParseError(message, Location(file, line, column)), pins
    )
    code = read_code_object(binary)
    written = {kernel.name: (kernel.parameters, DefaultLaunch()) for kernel in code.kernels}
    labels = {
        it[1]: number for number, line in enumerate(text.split("\n"), 1) if (it := re.match(r"\s*([\w.$]+):", line))
    }
    module = AmdModule(
        processor,
        code,
        binary,
        written,
        _locator(debug, lambda it: Location(file, it.line, 1) if "-g" in flags else None),
    )
    module._written_symbols = dict.fromkeys(written, Symbols(labels=labels))
    return module


def _build(lines: Sequence[assembler.Generated], processor: Processor, names: Sequence[str]) -> tuple[bytes, bytes]:
    """With LLVM's errors moved to the lines that the user wrote. To LLVM, a mistyped name is a symbol."""

    def error(generated: assembler.Generated, word: str, message: str) -> ParseError:
        text, line = generated
        is_written = bool(word) and word in re.findall(r"[\w.]+", line.text)
        hint = did_you_mean(word, names) if is_written and word not in names and not text.startswith(word) else ""
        return line.error(message + (hint or f" (in '{text}')" * (text != line.text)), word if is_written else "")

    def blame(number: int, column: int, message: str) -> ParseError:
        generated = lines[min(number, len(lines)) - 1]
        return error(generated, re.findall(r"[\w.]*", generated[0][column - 1 :])[0], message)

    try:
        return llvm.build("".join(text + "\n" for text, _ in lines), _SOURCE, [*processor.flags, "-g"], blame)
    except ParseError as failure:
        symbol = failure.message.partition("symbol")[2].strip(": '").partition("'")[0]
        user = next((found for found in lines if symbol in re.findall(r"[\w.$]+", found[0])), None)
        raise error(user, symbol, f"unknown name '{symbol}'") if user and not failure.location else failure from None


def _written_at(origins: Sequence[Location], generated: Location) -> Location | None:
    return origins[generated.line - 1] if generated.line and generated.line <= len(origins) else None


def _ours(text: str, processor: Processor, file: str) -> AmdModule:
    source = read_source(assembler.without_semicolon_comments(text), file)
    for line in source.preamble:
        if line.directive[0] != ".wave_size":
            is_unknown = line.directive[0] not in ("", *assembler.DIRECTIVES)
            raise (
                unknown_directive(line, assembler.DIRECTIVES)
                if is_unknown
                else line.error("this belongs after a .kernel line")
            )
    writers = [assembler.KernelWriter(processor, kernel, number) for number, kernel in enumerate(source.kernels)]
    lines = [line for writer in writers for line in writer.write()]
    metadata = {"amdhsa.version": [1, 2], "amdhsa.kernels": [writer.metadata() for writer in writers]}
    lines += [(text, source.kernels[0].line) for text in assembler.metadata_lines(metadata)]
    written = {kernel.name: (kernel.parameters, kernel.defaults) for kernel in source.kernels}
    names = [
        name for writer in writers for name in (*writer.names, *(found.name for found in writer.source.parameters))
    ]
    for _ in range(_MAX_WAIT_ROUNDS):
        binary, debug = _build(lines, processor, names)
        origins = [line.locate() for _, line in lines]
        module = AmdModule(
            processor, read_code_object(binary), binary, written, _locator(debug, partial(_written_at, origins))
        )
        filling = [module.kernels[writer.source.name] for writer in writers if writer.fills_waits]
        fixes = _fixes(
            [(kernel._code[found.consumer].address, found.fix) for kernel in filling for found in kernel._hazards]
        )
        if not fixes:
            break
        numbers = {address: it.line or 0 for address, it in source_lines(debug).items()}
        for address, fix in sorted(fixes, reverse=True):
            lines.insert(numbers[address] - 1, (fix, lines[numbers[address] - 1][1]))
    module._written_symbols = {writer.source.name: writer.symbols() for writer in writers}
    return module


def _fixes(hazards: Sequence[tuple[int, str]]) -> set[tuple[int, str]]:
    """For each address, the strictest wait on each counter and the longest s_nop."""
    chosen: dict[tuple[int, str], str] = {}
    for address, fix in hazards:
        kind = re.sub(r"\d+", "", fix)
        strictest = max if fix.startswith("s_nop") else min
        chosen[address, kind] = strictest(
            fix, chosen.get((address, kind), fix), key=lambda text: int(re.sub(r"\D", "", text))
        )
    return {(address, fix) for (address, _), fix in chosen.items()}


def assemble(text: str, name: str, wave_size: int | None, file: str) -> AmdModule:
    match = listing.WAVE_SIZE.search(text)
    stated = None if match is None else int(match[1]) if match[1] else 64 - 32 * int(match[2])
    processor = PROCESSORS[name].with_wave_size(wave_size or stated)
    return (_ours if assembler.is_lanestep_source(text) else _plain)(text, processor, file)


def compiled_module(processor: Processor, binary: bytes, debug: bytes, origin: Origin) -> AmdModule:
    module = AmdModule(processor, read_code_object(binary), binary, None, _locator(debug, origin.renamed))
    module._origin = origin
    return module
