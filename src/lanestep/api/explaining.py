"""Find the instruction, or the mnemonics, that a text is about."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lanestep.api.architectures import known_architecture, vendor_of
from lanestep.core.errors import Error, ParseError, ToolError, UnsupportedError, nearest, quoted
from lanestep.core.files import write_atomically
from lanestep.core.instruction import Instruction
from lanestep.core.manual import Entry
from lanestep.reference.explanation import Explanation, explanation
from lanestep.reference.manual import Manual
from lanestep.reference.words import spans
from lanestep.targets import arb, spirv
from lanestep.toolchains.spirv import has_grammar

_MNEMONIC = re.compile(r"\s*(?:/\*.*?\*/\s*|\[[^]]*\]\s*|@!?\w+\s+|\([^)]*\)\s*)*([A-Za-z_]\w*)")
_AMD_ENCODING = re.compile(r"(_e32|_e64)?(_dpp|_sdwa)?$")
_HEX = re.compile(r"/\*\s*0x([0-9a-f]{16})\s*\*/", re.IGNORECASE)
_MOST_CHARACTERS = 2000
_INTEL = re.compile(r"\(\s*\d+\s*(\|\s*M\d+\s*)?\)\s|^\s*(sync|math|send)\.|^\s*\(W")
_SPIRV = re.compile(r"\s*(%\w+\s*=\s*)?(Op[A-Z]|GLSL_|OpenCL_)")
_USUAL = ("sm_90a", "gfx1100", arb.NAME, "gen12", spirv.NAME)  # one for each vendor and language


def looks_intel(text: str, arch: str | None) -> bool:
    if arch:
        return vendor_of(known_architecture(arch)) == "Intel"
    return bool(_INTEL.search(text[:_MOST_CHARACTERS])) and "\n" not in text.strip()


def manual_for(arch: str, wave_size: int | None = None) -> Manual:
    if known_architecture(arch).startswith("sm_"):
        from lanestep.targets.nvidia.manual import sass_manual

        return sass_manual(known_architecture(arch))
    if looks_intel("", arch):
        from lanestep.targets.intel.manual import intel_manual

        return intel_manual(known_architecture(arch))
    if known_architecture(arch) == spirv.NAME:
        from lanestep.targets.spirv.manual import SpirvManual

        return SpirvManual(wave_size)
    if known_architecture(arch) == arb.NAME:
        from lanestep.targets.arb.manual import ArbManual

        return ArbManual(wave_size)
    from lanestep.targets.amd.manual import amd_manual

    return amd_manual(known_architecture(arch), wave_size)


def manuals_for(arch: str | None) -> Iterator[Manual]:
    """Without `arch`, those of all vendors, and SPIR-V's if its grammar is installed."""
    for name in [arch] if arch else _USUAL:
        if arch or name != spirv.NAME or has_grammar():
            yield manual_for(name)


def find_mnemonic(text: str, arch: str | None) -> tuple[Manual, str] | None:
    """The mnemonic that a text starts with, and a manual of its vendor."""
    word = match[1] if (match := _MNEMONIC.match(text[:_MOST_CHARACTERS])) else ""
    arch = arch or (spirv.NAME if _SPIRV.match(text) else "gen12" if looks_intel(text, None) else None)
    for manual in manuals_for(
        arch or ("gfx1100" if re.match(r"(?i)[a-z]+_\w+", word) and word[:3].upper() != "UCG" else None)
    ):
        names = [word.upper(), _AMD_ENCODING.sub("", word.lower(), 1)]
        if hasattr(manual, "mnemonic_of"):  # unasked, ARB's capitals tell it from Intel's
            names = [manual.mnemonic_of(text[:_MOST_CHARACTERS])] * bool(
                arch or (manual.arch == arb.NAME and word.isupper())
            )
        for name in names:
            if name in manual.index():
                return manual, name
    return None


def _candidates(manual: Manual, mnemonic: str, arch: str | None, wave_size: int | None) -> Iterator[Manual]:
    having = manual.index()[mnemonic]
    if arch and manual.arch not in having:
        raise UnsupportedError(f"{manual.arch} has no {mnemonic}; it is on {spans(having, manual.architectures)}")
    order = [manual.arch] if arch else [it for it in manual.favourites if it in having] or having[:1]
    return (manual_for(it, wave_size) for it in order)


def _instruction(manual: Manual, mnemonic: str, text: str) -> Instruction:
    if len(words := _HEX.findall(text)) == 2:  # as cuobjdump prints it
        return manual.target.decode(int(words[1] + words[0], 16).to_bytes(16, "little"))
    if re.fullmatch(r"[\w.]+", text) and (found := manual.typical(mnemonic, tuple(text.upper().split(".")[1:]))):
        return found
    return manual.read(text) if hasattr(manual, "read") else manual.target.decode(manual.target.encode(text))


def explain(
    text: str,
    *,
    arch: str | None = None,
    wave_size: int | None = None,
    values: Mapping[str, Any] | None = None,
    example: bool = False,
) -> Explanation:
    if not isinstance(text, str) or (found := find_mnemonic(text := text.strip("\ufeff \t\r\n"), arch)) is None:
        word = match[1] if (match := _MNEMONIC.match(re.sub(r"^%\w+\s*=", "", str(text)[:200]))) else str(text)
        near = nearest(word[:80], [name for manual in manuals_for(arch) for name in manual.index()], 3)
        raise ParseError(
            f"there is no instruction {quoted(word)}" + f"; did you mean {' or '.join(near)}?" * bool(near)
        )
    failures = []
    for manual in _candidates(*found, arch, wave_size):
        try:
            instruction = _instruction(manual, found[1], text)
        except ParseError as error:
            failures.append(error)
            continue
        result = explanation(
            manual, instruction, has_control=bool(re.search(r"\[B[-\d]", text, re.IGNORECASE) or _HEX.search(text))
        )
        if not (values or example):
            return result
        from lanestep.reference.sandbox import run_instruction  # it needs LLVM, which is slow to start

        return replace(result, outcome=run_instruction(manual, instruction, values or None))
    raise failures[0]


def search(words: str, arch: str | None = None) -> list[tuple[str, Entry]]:
    """The best first: those that have the words together, and early."""
    wanted, rows = words.lower().split()[:20], []
    for manual in manuals_for(arch):
        for name in (name for name, archs in manual.index().items() if not arch or manual.arch in archs):
            entry = manual.entry(name)
            text = f"{name} {entry.prose} {entry.ptx}".lower()
            if wanted and all(re.search(rf"(?<![a-z]){re.escape(it.removesuffix('s'))}", text) for it in wanted):
                rows.append(
                    (" ".join(wanted) not in text, wanted[0] not in entry.summary.lower(), len(name), name, entry)
                )
    return [(name, entry) for *_, name, entry in sorted(rows)]


def manuals_of(manual: Manual) -> list[Manual]:
    return [manual_for(it) for it in manual.architectures]


def write_reference(folder: Path, arch: str | None, only: Sequence[str], progress: Callable[[int, int], object]) -> int:
    """Returns the number of pages."""
    from lanestep.reference import pages, site

    vendors = {it.vendor: manuals_of(it) for it in manuals_for(arch)}
    named = [find_mnemonic(it, arch) or explain(it, arch=arch) for it in only]
    wanted = [
        (vendor, name)
        for vendor, manuals in vendors.items()
        for name, archs in manuals[0].index().items()
        if (not arch or known_architecture(arch) in archs)
        and (not only or any(isinstance(it, tuple) and it[1] == name for it in named))
    ]
    try:
        for vendor in vendors:
            (folder / vendor.lower()).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ToolError(f"cannot make the folder {folder}: {error.strerror}") from None
    made = {}
    for count, (vendor, name) in enumerate(wanted):
        progress(count, len(wanted))
        try:
            made[site.path_of(vendor, name)] = pages.page(vendors[vendor], name)
        except Error as error:
            raise type(error)(f"the page of {name}: {error.message}") from None
    changes = {vendor: list(pages.changes(manuals)) for vendor, manuals in vendors.items()}
    files = {
        "style.css": site.STYLE,
        "index.html": site.index_html(made),
        "generations.html": site.generations_html(changes, made),
    }
    files |= {
        "generations.json": json.dumps(changes),
        "index.json": json.dumps({path: it["summary"] for path, it in made.items()}),
    }
    for path, page in made.items():
        files |= {
            f"{path}.json": json.dumps(page),
            f"{path}.html": site.page_html(page, vendors[page["vendor"]][0].architectures, made),
        }
    for path, text in files.items():
        write_atomically(folder / path, text.encode())
    return len(made)
