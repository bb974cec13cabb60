"""Text to a module: our own source, a listing of a zebin, or plain text for iga64."""

import base64
import binascii
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from lanestep.core.errors import Location, ParseError, UnsupportedError, did_you_mean, quoted
from lanestep.core.launch import DefaultLaunch
from lanestep.core.symbols import Symbols
from lanestep.source.lines import Line, read_lines
from lanestep.source.outline import KernelSource, read_source, unknown_directive
from lanestep.targets.intel.assembler import DIRECTIVES, Generated, KernelWriter
from lanestep.targets.intel.instruction import RAW, pieces
from lanestep.targets.intel.listing import CODE, CONTAINER, HIDDEN, PLACEHOLDERS, WAITS
from lanestep.targets.intel.module import IntelModule, Written
from lanestep.targets.intel.platforms import Platform
from lanestep.targets.intel.zebin import TEXT, Zebin, write_zebin
from lanestep.toolchains import intel

_LARGEST_CONTAINER = 1 << 28
_SYNC = 1  # the opcode


class Assembled(NamedTuple):
    code: bytes
    lines: list[tuple[int, Location]]
    labels: dict[str, int]
    warnings: list[tuple[Location, str]]


def _hex(line: Line, text: str, sizes: Sequence[int]) -> bytes:
    if not re.fullmatch(r"([0-9a-fA-F]{2})+", text := text.strip()) or len(text) // 2 not in sizes:
        raise line.error(f"expected {' or '.join(map(str, sizes))} bytes in hex, but found {quoted(text)}", text)
    return bytes.fromhex(text)


def _assembled(platform: Platform, lines: Sequence[Generated], start: int = 0) -> Assembled:
    """Code without any wait gets them all."""
    raws = {at: _hex(line, text[len(RAW) :], (8, 16)) for at, (text, line) in enumerate(lines) if text.startswith(RAW)}
    texts = [PLACEHOLDERS[len(raws[at])] if at in raws else it.partition(HIDDEN)[0] for at, (it, _) in enumerate(lines)]
    fills = platform.has_scoreboard and not raws and not any(WAITS.search(it.partition("{")[2]) for it in texts)
    code, messages = intel.assemble(platform.iga, texts, fills, is_whole=True)
    warnings = []
    for message in sorted(messages, key=lambda it: not it.is_error):
        text, line = lines[min(max(message.line, 1), len(lines)) - 1]
        near, is_same = re.findall(r"[\w.]*", text[max(message.column - 1, 0) :])[0], text.split() == line.text.split()
        if message.is_error:
            raise line.error(message.text + f" (in '{' '.join(text.split())}')" * (not is_same), near)
        warnings += [(line.locate(), message.text)] * ("Src1.Length" not in message.text)
    found, words, patched = Assembled(b"", [], {}, warnings), list(pieces(code))[::-1], bytearray(code)
    for index, (text, line) in enumerate(lines):
        at = words[-1][0] if words else len(code)
        if line.label and text.endswith(":"):
            found.labels[line.label] = start + at
            continue
        found.lines.append((start + at, line.locate()))
        while fills and len(words) > 1 and words[-1][1][0] & 0x7F == _SYNC and not re.search(r"\bsync\b", text):
            words.pop()
        if not words:
            raise line.error("expected one instruction")
        at, raw = words.pop()
        if HIDDEN in text:
            raw = bytes(a ^ b for a, b in zip(raw, _hex(line, text.partition(HIDDEN)[2], [len(raw)]), strict=True))
        patched[at : at + len(raw)] = raws.get(index, raw)
    return found._replace(code=bytes(patched))


def _ours(text: str, platform: Platform, simd: int | None, file: str) -> IntelModule:
    source, codes, written, described = read_source(text, file), {}, {}, []
    for line in source.preamble:
        is_known = line.directive[0] in ("", *DIRECTIVES)
        raise line.error("this belongs after a .kernel line") if is_known else unknown_directive(line, DIRECTIVES)
    for kernel in source.kernels:
        if kernel.name in codes:
            raise kernel.line.error(f"two kernels are named {kernel.name}")
        writer = KernelWriter(platform, kernel, simd)
        body, head = writer.body(), _assembled(platform, [(it, kernel.line) for it in writer.boilerplate.prologue()])
        rest = _assembled(platform, body, len(head.code))
        codes[kernel.name], symbols = head.code + rest.code, writer.symbols(rest.labels)
        written[kernel.name] = Written(
            head.lines + rest.lines, symbols, kernel.parameters, kernel.defaults, rest.warnings
        )
        described.append(writer.description())
    info = {"version": "1.20", "kernels": [it[0] for it in described], "kernels_misc_info": [it[1] for it in described]}
    return IntelModule(write_zebin(platform, codes, info), written)


def _container(lines: Sequence[Line]) -> Zebin:
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(base64.b32decode("".join(it.directive[1] for it in lines), True), _LARGEST_CONTAINER)
    except (binascii.Error, zlib.error, ValueError):
        data = b""
    if not data or not unpacker.eof:
        raise lines[0].error(f"the {CONTAINER} lines are damaged; take them from a new listing")
    return Zebin(data)


def _listed(text: str, platform: Platform, simd: int | None, file: str) -> IntelModule:
    bodies, packed = dict[str, tuple[Line, list[Line]]](), []
    for line in read_lines(text, file):
        name, rest = line.directive
        if name == CONTAINER:
            packed.append(line)
        elif name == CODE:
            if rest in bodies:
                raise line.error(f"the code of {rest} is given twice")
            bodies[rest] = (line, [])
        elif name in ("", RAW):
            (bodies[next(reversed(bodies))] if bodies else bodies.setdefault("kernel", (line, [])))[1].append(line)
        elif name != ".target":
            raise (
                unknown_directive(line, (CODE, CONTAINER, RAW))
                if name not in DIRECTIVES
                else line.error("this belongs after a .kernel line")
            )
    if not bodies and not packed:
        raise ParseError("there is no code here; a file needs a .target and a .kernel line", Location(file, 1, 1))
    made = {}
    for name, (opener, body) in bodies.items():
        if not any(not it.label for it in body):
            raise opener.error(f"{name} has no instructions")
        made[name] = _assembled(platform, [(it.text, it) for it in body])
    written = {name: Written(it.lines, Symbols(labels=it.labels), warnings=it.warnings) for name, it in made.items()}
    if not packed:
        rows = [
            KernelWriter(platform, KernelSource(it[0], name, []), simd).description()[0] for name, it in bodies.items()
        ]
        data = write_zebin(platform, {name: it.code for name, it in made.items()}, {"version": "1.20", "kernels": rows})
        module = IntelModule(data, {name: it._replace(defaults=DefaultLaunch()) for name, it in written.items()})
        module.notes = ("a plain listing does not tell its payload, so its kernels have no parameters",)
        return module
    zebin = _container(packed)
    if zebin.platform != platform:
        raise packed[0].error(f"this zebin is for {zebin.platform.name}, not {platform.name}")
    for name, it in made.items():
        if name not in zebin.code_names:
            raise bodies[name][0].error(
                f"the zebin has no code named {quoted(name)}{did_you_mean(name, zebin.code_names)}"
            )
        if it.code == (old := zebin.code(name)):
            written[name] = written[name]._replace(is_unchanged=True, warnings=())
            continue
        fixed = [offset for offset, *_ in zebin.relocations(TEXT + name)] + [zebin.second_entries.get(name, 0) - 1]
        if max(fixed) >= 0 and it.code[: max(fixed) + 1] != old[: max(fixed) + 1]:
            message = (
                f"the code of {name} must stay as it is up to {max(fixed):#x}: the driver fills in or skips parts of it"
            )
            raise UnsupportedError(message, bodies[name][0].locate())
        zebin = Zebin(zebin.with_code(name, it.code))
    return IntelModule(zebin.data, written)


def assemble(text: str, platform: Platform, simd: int | None, file: str) -> IntelModule:
    is_ours = re.search(r"^[ \t]*\.kernel\s", text, re.MULTILINE | re.IGNORECASE)
    return (_ours if is_ours else _listed)(text, platform, simd, file)
