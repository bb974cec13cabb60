"""A page for each mnemonic, and the changes between generations, as data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lanestep.core.manual import Form
from lanestep.reference.explanation import as_json, explanation
from lanestep.reference.manual import Manual
from lanestep.reference.sandbox import run_instruction


def example_of(manuals: Sequence[Manual], mnemonic: str) -> tuple[Manual, Any]:
    """On a favourite architecture, and with a meaning if it has one anywhere."""
    favourites, tried = manuals[0].favourites, []
    having = [it for it in manuals if it.arch in it.index()[mnemonic]]
    for manual in sorted(having, key=lambda it: [*favourites, it.arch].index(it.arch)):
        if instruction := manual.typical(mnemonic):
            if not manual.steps(instruction)[0].unsupported:
                return manual, instruction
            tried.append((manual, instruction))
    return tried[0]


def page(manuals: Sequence[Manual], mnemonic: str, runs: bool = True) -> dict[str, Any]:
    manual, instruction = example_of(manuals, mnemonic)
    found = explanation(manual, instruction)
    if found.pseudocode and runs:
        found = replace(found, outcome=run_instruction(manual, instruction))
    forms: dict[tuple[Any, ...], list[str]] = {}
    timing: dict[tuple[Any, ...], list[str]] = {}
    for other in (it for it in manuals if it.arch in found.generations):
        for form in other.forms(mnemonic):
            archs = forms.setdefault((*form[:2], tuple(form.fields), form.modifiers), [])
            archs += [other.arch] * (other.arch not in archs)
        is_new = not any(other.generation() in archs for archs in timing.values())
        if is_new and (own := instruction if other is manual else other.typical(mnemonic)):
            timing.setdefault(tuple(other.timing(own)), []).append(other.generation())
    names = dict.fromkeys(name for key in forms for name in key[3].replace(".", "").split())
    return {
        "vendor": manual.vendor,
        **as_json(found),
        "all_modifiers": as_json(manual.glossary(mnemonic, list(names))),
        "forms": [as_json(Form(*key)) | {"targets": archs} for key, archs in forms.items()],
        "timing_by_target": [{"targets": archs, "facts": as_json(facts)} for facts, archs in timing.items() if facts],
    }


def _encodings(manuals: Sequence[Manual], mnemonic: str) -> dict[str, set[Any]]:
    """By the kinds of a form's operands, or the name of its encoding: its opcode and where its operands lie."""
    found: dict[str, set[Any]] = {}
    for form in (form for manual in manuals for form in manual.forms(mnemonic)):
        family, _, opcode = form.encoding.rpartition(", ")
        places = tuple(it for it in form.fields if it.name.startswith("operand") or family)
        found.setdefault(family or form.operands, set()).add((opcode, places))
    return found


def changes(manuals: Sequence[Manual]) -> Iterator[dict[str, Any]]:
    """For each generation after the first, with its variants."""
    before: tuple[str, dict[str, Any]] | None = None
    for generation in dict.fromkeys(it.generation() for it in manuals):
        own = [it for it in manuals if it.generation() == generation]
        now = {
            name: _encodings(own, name) for name, archs in own[0].index().items() if any(it.arch in archs for it in own)
        }
        if before:
            kept = {name: (old, now[name]) for name, old in before[1].items() if name in now}
            yield {
                "from": before[0],
                "to": generation,
                "came": sorted({*now} - {*before[1]}),
                "went": sorted({*before[1]} - {*now}),
                "changed_encoding": [
                    name
                    for name, (old, new) in kept.items()
                    if any(not it & new.get(key, it) for key, it in old.items())
                ],
                "changed_forms": [name for name, (old, new) in kept.items() if {*old} != {*new}],
            }
        before = (generation, now)
