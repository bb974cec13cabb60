"""Why a statement has no encoding, and the nearest one that has."""

import difflib
import re
from collections.abc import Iterator

from lanestep.core.errors import ParseError, did_you_mean, nearest, quoted
from lanestep.targets.nvidia.encoding.encoder import (
    Misfit,
    Outline,
    candidates,
    fill,
    outline_of,
    placements,
    positions,
)
from lanestep.targets.nvidia.encoding.forms import MODIFIER, Field, Form, is_invalid
from lanestep.targets.nvidia.encoding.operands import FLOAT_LAYOUT, PREFIXES
from lanestep.targets.nvidia.encoding.syntax import Scope, Statement
from lanestep.targets.nvidia.encoding.table import Table

# Names from CPUs, PTX and older GPUs, whose spelling alone would not lead to the right instruction.
_KNOWN_AS = {
    "ADD": "IADD3", "IADD": "IADD3", "SUB": "IADD3", "ISUB": "IADD3", "INC": "IADD3", "DEC": "IADD3", "NEG": "IADD3",
    "MUL": "IMAD", "IMUL": "IMAD", "MAD": "IMAD", "XMAD": "IMAD", "FMA": "FFMA", "FSUB": "FADD", "CMP": "ISETP",
    "AND": "LOP3", "OR": "LOP3", "XOR": "LOP3", "NOT": "LOP3", "LOP": "LOP3", "SHL": "SHF", "SHR": "SHF",
    "SETP": "ISETP", "SSY": "BSSY", "SYNC": "BSYNC", "RED": "REDG", "LOAD": "LDG", "STORE": "STG", "HALT": "EXIT",
}  # fmt: skip
_ATOM_NAMES = {"I": "imm", "N": "name", "F16": "float", "BF16": "float", "F32": "float", "F64": "float"}
_MAX_LISTED = 12


def _spellings(forms: list[Form], place: int) -> list[str]:
    tokens = (
        token for form in forms for choice in form.choices for found in choice.options.values() for token in found
    )
    return list(dict.fromkeys(text for at, text in tokens if at == place and not is_invalid(text)))


def _nearest_form(table: Table, outline: Outline) -> str:
    """The form whose operands are most like the written ones, with placeholders for them."""

    def likeness(form: Form) -> tuple[float, ...]:
        wanted = ["I" if slot.kind in FLOAT_LAYOUT else slot.kind for slot in form.slots]
        written = [
            next((kind for kind in wanted if positions(found, kind) is not None), found)
            for found, _ in outline.operands
        ]
        known = sum((MODIFIER, modifier) in form.owners for modifier in outline.modifiers)
        return known, bool(form.seen), difflib.SequenceMatcher(None, written, wanted).ratio(), form.seen

    form = max(table.forms_named(outline.mnemonic), key=likeness)
    needed = []
    for choice in form.choices:
        options = [[text for at, text in tokens if at == MODIFIER] for tokens in choice.options.values()]
        options = [option for option in options if not any(map(is_invalid, option))] or options
        needed += max(options, key=lambda option: (len(set(option) & set(outline.modifiers)), -len(option)))
    needed.sort(key=lambda text: form.ranks.get((MODIFIER, text), 0))
    kinds = [re.sub(r"\b[A-Z]\w*", lambda atom: _ATOM_NAMES.get(atom[0], atom[0]), slot.kind) for slot in form.slots]
    return f"{'.'.join([form.mnemonic, *needed])} {', '.join(kinds)}".strip()


def _unknown_mnemonic(table: Table, outline: Outline) -> ParseError:
    guesses = (
        [_KNOWN_AS[outline.mnemonic]] if outline.mnemonic in _KNOWN_AS else nearest(outline.mnemonic, table.mnemonics)
    )
    message = f"there is no instruction {quoted(outline.mnemonic)} on {table.arch}"
    if guesses and guesses[0] in table.mnemonics:
        message += f"; did you mean {guesses[0]}? Its nearest form is: "
        message += _nearest_form(table, outline._replace(mnemonic=guesses[0]))
    return ParseError(message, near=outline.mnemonic)


def _range(field: Field, address: int) -> str:
    step = 1 << min(shift for _, _, shift in field.runs)
    low = -(1 << field.width - 1) if field.signed else 0
    origin = address + 16 if field.relative else 0
    multiple = f"a multiple of {step}" if step > 1 else "a whole number"
    return f"{multiple} from {origin + low:#x} to {origin + low + (1 << field.width) - step:#x}"


def _misfit(statement: Statement, misfit: Misfit, address: int) -> ParseError:
    index, _, atom, field = misfit.placement
    source = statement.sources[index]
    if atom in FLOAT_LAYOUT and statement.operands[index].kind == "I":
        cause = "this operand is a float: write it in decimal, or give its bits as in 0f3F800000"
    elif atom == "F64":
        cause = "an immediate double keeps only its upper 32 bits; build this one in a register pair with two MOVs"
    elif atom in FLOAT_LAYOUT:
        cause = f"it is too large for {atom.lower()}"
    elif atom == "I" and field.runs:
        cause = f"the number must be {_range(field, address)}"
    else:
        cause = "this form of the instruction does not take that value"
    return ParseError(f"{quoted(source)} does not fit {statement.mnemonic}: {cause}", near=source)


def _respellings(modifiers: tuple[str, ...], legal: list[str]) -> Iterator[tuple[str, ...]]:
    """One modifier replaced, dropped, swapped or added; the likeliest first."""
    for index, modifier in enumerate(modifiers):
        if modifier not in legal:
            yield from ((*modifiers[:index], other, *modifiers[index + 1 :]) for other in nearest(modifier, legal, 3))
    for index in reversed(range(len(modifiers))):
        yield (*modifiers[:index], *modifiers[index + 1 :])
        yield (*modifiers[:index], *modifiers[index : index + 2][::-1], *modifiers[index + 2 :])
    for index in reversed(range(len(modifiers) + 1)):
        yield from ((*modifiers[:index], other, *modifiers[index:]) for other in legal)


def _bad_mark(statement: Statement, forms: list[Form]) -> ParseError | None:
    for index, operand in enumerate(statement.operands):
        source = statement.sources[index]
        for mark in operand.marks:
            if any((index, mark.upper()) in form.owners for form in forms):
                continue
            legal = [found[1:] for found in _spellings(forms, index) if found[0] == mark[0] and found[1:]]
            hint = did_you_mean(mark[1:], legal)
            if mark[0] == "=":
                return ParseError(f"unknown name {quoted(source)}{hint}", near=source)
            what = {"|": "|...|"}.get(mark, mark if mark in PREFIXES else "." + mark[1:])
            return ParseError(f"operand {index + 1} of {statement.mnemonic} cannot take '{what}'{hint}", near=source)
    return None


def _bad_modifiers(table: Table, statement: Statement, outline: Outline, forms: list[Form]) -> ParseError | None:
    legal = [modifier.upper() for modifier in _spellings(forms, MODIFIER)]
    everywhere = [modifier.upper() for modifier in _spellings(table.forms_named(outline.mnemonic), MODIFIER)]
    unknown = next((modifier for modifier in outline.modifiers if modifier not in everywhere), None)
    opcode = ".".join([statement.mnemonic, *statement.modifiers])
    message = (
        f"{statement.mnemonic} has no modifier .{unknown}" if unknown else f"{opcode} is not legal with these operands"
    )
    respellings = _respellings(outline.modifiers, legal) if len(outline.modifiers) <= _MAX_LISTED else iter(())
    guess = next((found for found in respellings if candidates(table, outline._replace(modifiers=found))), None)
    if guess is not None and (unknown or len(guess) >= len(outline.modifiers) or set(outline.modifiers) <= set(legal)):
        message += f"; did you mean {'.'.join([statement.mnemonic, *guess])}?"
    elif unknown:
        message += "; it has " + (" ".join(f".{modifier}" for modifier in everywhere[: 2 * _MAX_LISTED]) or "none")
    else:
        return None
    return ParseError(message, near=unknown or statement.mnemonic)


def diagnose(table: Table, statement: Statement, address: int, scope: Scope) -> ParseError:
    outline = outline_of(statement)
    forms = table.forms_named(statement.mnemonic)
    if not forms:
        return _unknown_mnemonic(table, outline)
    for candidate in candidates(table, outline)[:1]:
        misfit = fill(candidate, statement, address)
        if isinstance(misfit, Misfit):
            return _misfit(statement, misfit, address)
        return ParseError(f"{statement.mnemonic} is not legal with these registers", near=statement.mnemonic)
    if outline.guard and (wanted := forms[0].guard) and all(form.guard != outline.guard for form in forms):
        return ParseError(f"the guard of {statement.mnemonic} must be a {wanted} register, as in @{wanted}0", near="@")
    fitting = [form for form in forms if placements(form, outline) is not None]
    for index, operand in enumerate(statement.operands):
        if operand.kind == "N" and not any(form.slots[index:] and form.slots[index].kind == "N" for form in forms):
            return scope.unknown(statement.sources[index])
    error = _bad_mark(statement, fitting) if fitting else None
    return (
        error
        or _bad_modifiers(table, statement, outline, fitting)
        or ParseError(
            f"{'.'.join([statement.mnemonic, *statement.modifiers])} does not take these operands;"
            f" the nearest form is: {_nearest_form(table, outline)}",
            near=statement.sources[0] if statement.sources else statement.mnemonic,
        )
    )
