"""An explanation as text for a terminal."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from lanestep.reference.explanation import Bits, Explanation

if TYPE_CHECKING:
    from lanestep.reference.sandbox import Outcome

_WIDTH, _MOST_REGISTERS = 110, 12


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _section(title: str, rows: Iterable[Sequence[str]]) -> Iterator[str]:
    if rows := list(rows):
        width = min(max(len(row[0]) for row in rows), 24)
        yield f"\n{title}"
        for first, *rest in rows:
            yield (
                textwrap.fill(
                    f"  {first:{width}}  {' '.join(rest)}".rstrip(), _WIDTH, subsequent_indent=" " * (width + 4)
                )
                if rest
                else f"  {first}"
            )


def diagram(raw: bytes, bits: Sequence[Bits]) -> Iterator[str]:
    """Each word from its highest bit down, with a letter for each field below it."""
    word, letters = int.from_bytes(raw, "little"), "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
    keys = {name: letters[at % len(letters)] for at, name in enumerate(dict.fromkeys(it.name for it in bits))}
    owners = {at: keys[it.name] for it in bits for at in range(it.low, it.high + 1)}
    for start in range(0, 8 * len(raw), 64):
        places = range(min(start + 64, 8 * len(raw)) - 1, start - 1, -1)
        for label, cells in ((f"{places[0]}-{start}", {at: str(word >> at & 1) for at in places}), ("", owners)):
            yield f"  {label:>7}  " + "".join(cells.get(at, ".") + " " * (at % 8 == 0) for at in places).rstrip()
    for name, key in keys.items():
        runs = [it for it in bits if it.name == name]
        places_text = ", ".join(
            f"{it.high}-{it.low}" if it.high > it.low else str(it.low) for it in runs[:4]
        ) + ", ..." * (len(runs) > 4)
        yield f"    {key}  {places_text:18} {name}" + f" = {runs[0].value:#x}" * (len(runs) == 1 or name == "opcode")


def outcome_lines(outcome: "Outcome") -> Iterator[str]:
    for word, registers in (("in ", outcome.inputs), ("out", outcome.results)):
        for name, values in list(registers.items())[:_MOST_REGISTERS]:
            yield f"{word}  {name} = {', '.join(values)}" + ", ... by lane" * (
                1 < len(values) <= 4 and not re.match(r"r\d", name)
            )
        yield from [f"{word}  and {len(registers) - _MOST_REGISTERS} more"] * (len(registers) > _MOST_REGISTERS)
    yield from outcome.effects or ["nothing changes"] * (not outcome.results)


def spans(generations: Sequence[str], everything: Sequence[str]) -> str:
    """Runs of architectures, by their ends."""
    runs: list[list[str]] = [[]]
    for arch in everything:
        runs += [[]] if arch not in generations else []
        runs[-1] += [arch] * (arch in generations)
    return ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 2 else ", ".join(run) for run in runs if run)


def text_of(found: Explanation, architectures: Sequence[str]) -> str:
    meaning = f" ({found.evidence['meaning']})" if "meaning" in found.evidence else ""
    lines = [f"{found.text}    on {found.target}\n", _wrapped(found.prose)]
    lines += _section("Meaning" + meaning, [*([it] for it in found.pseudocode), *([f"// {it}"] for it in found.notes)])
    lines += _section("Result", [[it] for it in outcome_lines(found.outcome)] if found.outcome else [])
    lines += [*_section("Operands", found.operands), *_section("Modifiers", found.modifiers)]
    lines += _section("Regions", ([it] for it in found.regions))
    lines += _section("Control code", ([it] for it in found.control))
    lines += _section("Timing", ((name, f"{value} ({evidence})") for name, value, evidence in found.timing))
    lines += [f"\nEncoding ({found.evidence['encoding']})", *diagram(found.raw, found.bits)] * bool(found.bits)
    others = [("PTX", found.ptx), *found.counterparts.items()]
    generations = f"{spans(found.generations, architectures)} ({found.evidence['generations']})"
    lines += _section("Elsewhere", [("generations", generations), *(it for it in others if it[1])])
    return "\n".join(lines)
