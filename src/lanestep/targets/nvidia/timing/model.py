"""One generation's timing, from `models/`. docs/timing.md describes the files."""

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lanestep.core.files import write_atomically
from lanestep.core.instruction import Evidence
from lanestep.targets.nvidia.encoding.control import MAX_STALL, NO_READ, NO_WRITE
from lanestep.targets.nvidia.generations import base_of
from lanestep.targets.nvidia.timing.facts import Facts
from lanestep.targets.nvidia.timing.units import MATRIX, WARPGROUP

MODELS = Path(__file__).with_name("models")
Kind = Literal["read", "write", "overwrite"]  # what the later instruction does to a result, or to a source
SPACING_HORIZON = 34  # cycles after which a unit is free again
_UNKNOWN_MATRIX_GAP = 45
# Of fixed latency wherever they were seen. Any other unit that a model lacks is taken to need scoreboards.
_FIXED = (
    "alu",
    "fma",
    "imad",
    "IMAD",
    "half",
    "uniform",
    "branch",
    "UMOV",
    "NOP",
    "BSSY",
    "VOTE",
    "CS2R",
    "BPT",
    "YIELD",
)
_ARITHMETIC = ("alu", "fma", "imad", "half", "uniform")
_PLAIN = (*_ARITHMETIC, "special", "double", "shared", "global", "NOP")


class Gap(NamedTuple):
    least: int  # with fewer cycles, it goes wrong
    safe: int  # with these, it does not
    evidence: Evidence


def save_model(path: Path, model: dict[str, Any]) -> None:
    def spelled(value: Any) -> str:
        if isinstance(value, dict) and any(isinstance(row, dict) for row in value.values()):
            return "{\n" + ",\n".join(f"{json.dumps(key)}:{spelled(row)}" for key, row in value.items()) + "}"
        return json.dumps(value, separators=(",", ":"))

    write_atomically(path, (spelled(model) + "\n").encode())


def habit_name(facts: Facts) -> str:
    return facts.mnemonic if facts.unit == "branch" else facts.unit


def _is_guard(port: str) -> bool:
    return port.endswith(".guard")


class Model:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.spacing: dict[str, dict[str, int]] = data["spacing"]
        self.gap, self.horizon = cache(self._gap), cache(self._horizon)
        self._letters = cache(self._scoreboard_letters)

    def _scoreboard_letters(self, unit: str) -> str:
        known = self.data["scoreboards"]
        if unit not in known and unit.startswith(MATRIX):  # like other shapes
            return max((it for name, it in known.items() if name[:4] == unit[:4]), key=len, default="WR")
        return str(known.get(unit, "" if unit.startswith((*_FIXED, *WARPGROUP)) else "WR"))

    def writes_late(self, facts: Facts) -> bool:
        """Whether only a scoreboard tells when its results are there."""
        return "W" in self._letters(facts.unit) and facts.form is not None and not facts.form.refused & NO_WRITE

    def reads_late(self, facts: Facts) -> bool:
        return bool(self._letters(facts.unit)) and facts.form is not None and not facts.form.refused & NO_READ

    def pipes(self, unit: str) -> tuple[tuple[str, ...], int]:
        """Those that can take a unit's instruction, and for how many cycles."""
        if unit.startswith((*MATRIX, *WARPGROUP, "HFMA2.MMA")):
            return ("tensor",), self.spacing.get(unit, {}).get(unit, 2)
        *pipes, interval = self.data["pipes"].get(unit) or self.data["pipes"].get(unit.removesuffix(".64")) or [1]
        return tuple(pipes), interval

    def latency(self, unit: str) -> int:
        """Until its scoreboard clears, with every access a hit in the nearest cache."""
        return int(self.data["latencies"].get(unit, self.data["latencies"][""]))

    def usual_stall(self, facts: Facts, following: Facts) -> int:
        """What the compiler puts between these two where no register asks for more."""
        habits, is_plain = self.data["habits"].get(habit_name(facts), {}), facts.unit.startswith(_PLAIN)
        if facts.mnemonic.endswith("ERRBAR") and habits.get("") == 0:
            return 0
        least = self.data["stalls"].get(facts.mnemonic, 1 if is_plain else MAX_STALL)
        habit = habits.get(habit_name(following), habits.get("", 1))
        # Arithmetic has no reason to wait long, but for a dependence that the compiler settles early.
        return int(max(2 if habit > 8 and facts.unit.startswith(_ARITHMETIC) else habit, least))

    def _estimates(self, rows: dict[str, dict[str, int]], earlier: str, later: str) -> list[int]:
        """A gap is about one port's time less the other's, so three that are confirmed tell a fourth."""
        own = {
            port: gap for port, gap in rows.get(earlier, {}).items() if gap > 0 and _is_guard(port) == _is_guard(later)
        }
        return [
            gap + row[later] - row[port]
            for row in rows.values()
            if row.get(later, 0) > 0
            for port, gap in own.items()
            if row.get(port, 0) > 0
        ]

    def _read_gap(self, earlier: str, later: str) -> tuple[int, int]:
        rows, unknown = self.data["read"], _UNKNOWN_MATRIX_GAP if earlier.startswith(MATRIX) else MAX_STALL
        if (seen := rows.get(earlier, {}).get(later, 0)) > 0:
            return seen, seen
        estimates = sorted(self._estimates(rows, earlier, later))
        alike = sorted(
            gap for port, gap in rows.get(earlier, {}).items() if gap > 0 and _is_guard(port) == _is_guard(later)
        )
        if not estimates:  # such as the guard of a rare instruction
            return min(alike[0] if alike else 1, -seen or unknown), min(max([unknown, *alike]), -seen or 99)
        safe = min(max(estimates[len(estimates) * 3 // 4], 1), -seen or 99)
        return max(min(estimates[0], alike[0], safe), 1), safe

    def _other_gap(self, kind: Kind, earlier: str, later: str) -> tuple[int, int]:
        """These are nearly always 1, and never longer than the way of the result to its readers."""
        rows = self.data[kind]
        if (seen := rows.get(earlier, {}).get(later, 0)) > 0:
            return seen, seen
        confirmed = [gap for gap in rows.get(earlier, {}).values() if gap > 0]
        unknown = self._horizon(earlier) if kind == "write" else 1 if earlier.startswith(_FIXED) else MAX_STALL
        return 1, min(max([*confirmed, 2 * bool(seen)]) if confirmed else max(unknown, 2 * bool(seen)), -seen or 99)

    def _gap(self, kind: Kind, earlier: str, later: str) -> Gap:
        if earlier.startswith(WARPGROUP) and ":R" in earlier:  # they have waits of their own
            return Gap(1, 1, Evidence.INFERRED)
        least, safe = self._read_gap(earlier, later) if kind == "read" else self._other_gap(kind, earlier, later)
        if kind == "read" and (measured := self.data.get("measured", {}).get(earlier, {}).get(later)):
            return Gap(measured, max(safe, measured), Evidence.HARDWARE)
        return Gap(least, safe, Evidence.VENDOR if least == safe else Evidence.INFERRED)

    def _horizon(self, port: str) -> int:
        """No gap from this port is longer."""
        gaps = [gap for kind in ("read", "write", "overwrite") for gap in self.data[kind].get(port, {}).values()]
        return max([*gaps, _UNKNOWN_MATRIX_GAP if port.startswith(MATRIX) else MAX_STALL])


@cache
def load_model(arch: str) -> Model:
    return Model(json.loads((MODELS / f"{base_of(arch)}.json").read_bytes()))
