"""Ask nvdisasm what words mean, in batches large enough to hide its start-up time."""

import itertools
import re
import sys
import tempfile
from collections.abc import Generator, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lanestep.core.errors import ParseError, ToolError
from lanestep.targets.nvidia.encoding.aliases import without_alias
from lanestep.targets.nvidia.encoding.forms import MODIFIER, WORD_BYTES, Token, is_invalid
from lanestep.targets.nvidia.encoding.operands import Operand
from lanestep.targets.nvidia.encoding.syntax import parse_operand, split_statement
from lanestep.toolchains.programs import run_program

# Stall 1, no barriers, and the bit without which reuse flags are not printed.
PROBE_CONTROL = 0x7F1 << 105
CONTROL_MASK = (1 << 17) - 1 << 105
_NOP = 0x7918 | PROBE_CONTROL
_BATCH = 200_000

_parse_operand = lru_cache(maxsize=200_000)(parse_operand)


class Answer(NamedTuple):
    word: int
    address: int
    text: str | None  # None if the word is illegal

    @property
    def is_nameless(self) -> bool:
        """Legal, but with a value that nvdisasm prints as INVALID3 or ???0."""
        return is_invalid(self.text or "")


class Shape(NamedTuple):
    """What all words of a form have in common."""

    mnemonic: str
    guard: str
    slots: tuple[tuple[str, str, str], ...]  # kind, separator, gap


class Reading(NamedTuple):
    shape: Shape
    tokens: tuple[Token, ...]
    operands: tuple[Operand, ...]
    sources: tuple[str, ...]


Result = TypeVar("Result")
# An experiment yields words and is sent their answers, so that thousands can share one run of nvdisasm.
Experiment = Generator[list[int], list[Answer], Result]


def read(answer: Answer) -> Reading | None:
    if answer.text is None:
        return None
    try:
        guard, opcode, sources = split_statement(answer.text)
        operands = tuple(map(_parse_operand, sources))
    except ParseError:
        return None
    spaced = len(sources) > 1 and answer.text.endswith(f"{sources[-2]} {sources[-1]}")
    slots = tuple(
        (operand.kind, " " if spaced and index == len(sources) - 1 else ", ", " " * ("] [" in sources[index]))
        for index, operand in enumerate(operands)
    )
    tokens = [(MODIFIER, modifier) for modifier in without_alias(opcode[0], tuple(opcode[1:]))]
    tokens += [(index, mark) for index, operand in enumerate(operands) for mark in operand.marks]
    shape = Shape(opcode[0], _parse_operand(guard).kind if guard else "", slots)
    return Reading(shape, tuple(tokens), operands, tuple(sources))


def _tidied(text: str) -> str:
    """Where RZ is not allowed, nvdisasm prints its number. Telling those apart would multiply the forms."""
    return re.sub(r"   +", " ", re.sub(r"(?<!\.)\?\?\?255", "RZ", text))


class Oracle:
    def __init__(self, program: str, arch: str) -> None:
        self.program = program
        self.machine = arch.replace("sm_", "SM")

    def version(self) -> str:
        return str(re.findall(r"V(\d[\d.]+)", run_program([self.program, "--version"]).stdout)[0])

    def ask(self, words: Sequence[int]) -> list[Answer]:
        return [answer for start in range(0, len(words), _BATCH) for answer in self._ask(words[start : start + _BATCH])]

    def _ask(self, words: Sequence[int]) -> list[Answer]:
        illegal: set[int] = set()
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "words.bin")
            while True:
                # No listing is printed while any word is illegal, but all of those are named.
                kept = (_NOP if index in illegal else word for index, word in enumerate(words))
                path.write_bytes(b"".join(word.to_bytes(WORD_BYTES, "little") for word in kept))
                result = run_program([self.program, "-b", self.machine, "-ndf", path])
                if result.returncode == 0:
                    break
                named = {int(at, 16) // WORD_BYTES for at in re.findall(r"at address 0x(\w+)", result.stderr)}
                if named <= illegal:
                    raise ToolError(f"nvdisasm failed: {result.stderr[-300:].strip()}")
                illegal |= named
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/ +(.*?) *;", result.stdout)
        texts = {int(at, 16) // WORD_BYTES: _tidied(text) for at, text in lines}
        return [
            Answer(word, index * WORD_BYTES, None if index in illegal else texts.get(index))
            for index, word in enumerate(words)
        ]

    def run(self, experiment: Experiment[Result]) -> Result:
        try:
            words, batches = next(experiment), itertools.count(1)
            while True:
                if (batch := next(batches)) % 20 == 1:
                    print(f"{self.machine}: batch {batch}, {len(words):,} words", file=sys.stderr)
                words = experiment.send(self.ask(words))
        except StopIteration as stop:
            result: Result = stop.value
            return result


def together(experiments: Iterable[Experiment[Result]]) -> Experiment[list[Result]]:
    """Run experiments in lock step."""
    running = dict(enumerate(experiments))
    results: dict[int, Result] = {}
    replies: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = running[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        if not asked:
            return [results[index] for index in running]
        answers = iter((yield [word for words in asked.values() for word in words]))
        replies = {index: [next(answers) for _ in words] for index, words in asked.items()}
