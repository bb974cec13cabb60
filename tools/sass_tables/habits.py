"""Learn from compiler output what to put into the bits that the text leaves open."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from elftools.elf.elffile import ELFFile

from lanestep.targets.nvidia.encoding.forms import GUARD_MASK, Form, opcode_of
from lanestep.targets.nvidia.encoding.operands import PT
from lanestep.targets.nvidia.encoding.table import first_form
from lanestep.toolchains.programs import require_nvidia_program, run_program

_BELOW_CONTROL = (1 << 105) - 1


def _code_of(cubin: Path) -> bytes:
    with cubin.open("rb") as stream:
        return b"".join(found.data() for found in ELFFile(stream).iter_sections() if found.name.startswith(".text."))


def _code_in(path: Path, arch: str) -> Iterator[bytes]:
    if path.suffix == ".json":
        yield b"".join(
            bytes.fromhex(row["bytes"]) for row in json.loads(path.read_text()) if row["origin"] == "compiler"
        )
    elif path.suffix == ".cubin":
        yield _code_of(path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            extract = [require_nvidia_program("cuobjdump"), "-xelf", arch.rstrip("af"), str(path.resolve())]
            run_program(extract, folder=folder, seconds=3600)
            yield from map(_code_of, sorted(Path(folder).glob("*.cubin")))


def sample_words(paths: Iterable[Path], arch: str) -> Counter[int]:
    """Distinct words of each cubin, library or record file. Thinned evenly, but every mix of modifiers is kept."""
    words: Counter[int] = Counter()
    for code in (code for path in paths for code in _code_in(path, arch)):
        halves = np.frombuffer(code, "<u8").reshape(-1, 2) & np.array([2**64 - 1, _BELOW_CONTROL >> 64], "<u8")
        key = halves[:, 1] >> 8 << 12 | halves[:, 0] & 0xFFF
        kept = halves[np.union1d(np.unique(key, return_index=True)[1], np.arange(0, len(key), 997))]
        words.update({low | high << 64 for low, high in kept.tolist()})
    return words


def _open_bits(form: Form) -> int:
    return _BELOW_CONTROL & ~GUARD_MASK & (~form.shown_mask | form.choice_mask)


def _by_frequency(words: Counter[int], mask: int) -> list[int]:
    patterns: Counter[int] = Counter()
    for word, count in words.items():
        patterns[word & mask] += count
    return [pattern for pattern, _ in patterns.most_common()]


def _observed(form: Form, words: Counter[int]) -> Form:
    """With the commonest pattern of the hidden bits and of each choice, and any that this would get wrong."""
    masks = (_open_bits(form) & ~form.choice_mask, *(choice.mask for choice in form.choices))
    usual = sum(_by_frequency(words, mask)[0] for mask in masks)
    form = replace(form, usual=usual, unusual=(), seen=len(str(words.total())))
    unusual = []
    for choice in form.choices:
        used = _by_frequency(words, choice.mask)
        for values in choice.by_tokens.values():
            taken = next((value for value in used if value in values), None)
            if taken is not None and taken != form.preferred(choice, values):
                unusual.append((choice.mask, taken))
    return replace(form, unusual=tuple(unusual))


def _borrowed_value(form: Form, relatives: list[Form]) -> int:
    """For a form that the compiler never used: what it does in the most similar ones, else PT for predicates."""
    usual, undecided = 0, _open_bits(form)
    alike = sorted(
        relatives, key=lambda other: (other.match ^ form.match).bit_count() + abs(len(other.slots) - len(form.slots))
    )
    for other in (other for other in alike if other.seen):
        known = undecided & _open_bits(other) & ~(other.choice_mask ^ form.choice_mask)
        usual |= other.usual & known
        undecided &= ~known
    for other in alike:
        for slot in other.slots:
            if slot.kind in ("P", "UP") and (field := slot.fields[0]).mask & undecided == field.mask:
                usual |= field.write(PT, 0) or 0
                undecided &= ~field.mask
    return usual


def with_habits(forms: dict[int, list[Form]], words: Counter[int]) -> dict[int, list[Form]]:
    uses: dict[Form, Counter[int]] = {}
    for word, count in words.items():
        if form := first_form(forms.get(opcode_of(word), []), word):
            uses.setdefault(form, Counter())[word] = count
    relatives: dict[str, list[Form]] = {}
    observed = {}
    for form in (form for found in forms.values() for form in found):
        observed[form] = _observed(form, uses[form]) if form in uses else replace(form, usual=0, unusual=(), seen=0)
        relatives.setdefault(form.mnemonic, []).append(observed[form])

    def completed(form: Form) -> Form:
        if form.seen or not form.mnemonic:
            return form
        return replace(form, usual=_borrowed_value(form, relatives[form.mnemonic]))

    return {opcode: [completed(observed[form]) for form in found] for opcode, found in forms.items()}
