"""What a run shows beside its arrays: progress, counters and evidence."""

import sys
import textwrap
import time
from contextlib import ExitStack
from typing import Any, Self

import click

from lanestep.cli.common import place_json, show
from lanestep.core.launch import LaunchResult

_PATIENCE, _REDRAW = 0.7, 0.1  # seconds


class Progress(ExitStack):
    """A bar that appears on a terminal once a run has taken a while."""

    def __init__(self, label: str = "blocks") -> None:
        super().__init__()
        self._label = label

    def __enter__(self) -> Self:
        self._due: float | None = None
        self._bar: Any = None
        return self

    def __call__(self, finished: int, blocks: int) -> None:
        now = time.monotonic()
        self._due = self._due or now + _PATIENCE
        if now >= self._due and sys.stderr.isatty():
            if self._bar is None:
                self._bar = self.enter_context(
                    click.progressbar(length=blocks, label=self._label, show_pos=True, file=sys.stderr)
                )
            self._bar.update(max(finished - self._bar.pos, 0))
            self._due = now + _REDRAW

    def __exit__(self, kind: Any, *rest: Any) -> bool:
        if self._bar is not None and kind is None:
            self._bar.update(self._bar.length - self._bar.pos)
        return bool(super().__exit__(kind, *rest))


def _each(total: int, count: int) -> str:
    return f"{total / count:.1f}" if count else ""


def show_profile(result: LaunchResult) -> None:
    show(f"\n{'address':>7}{'line':>6}{'executions':>12}{'lanes':>7}{'conflicts':>11}{'sectors':>9}")
    for row in result.profile:
        line = (row.location and row.location.line) or ""
        traffic = f"{_each(row.bank_conflicts, row.shared_requests):>11}{_each(row.sectors, row.global_requests):>9}"
        lanes = _each(row.active_lanes, row.executions)
        show(f"{row.address:>#7x}{line:>6}{row.executions:>12,}{lanes:>7}{traffic}  {row.text}")
    show("Lanes are for each execution; bank conflicts and sectors for each request.")
    show(", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in result.counters.items()))


def show_evidence(result: LaunchResult) -> None:
    for evidence, names in result.relied_on.items():
        show(textwrap.fill(" ".join(names), 100, initial_indent=f"{evidence + ':':10}", subsequent_indent=" " * 10))


def result_json(result: LaunchResult) -> dict[str, Any]:
    rows = [row._asdict() | place_json(row.location) for row in result.profile]
    return vars(result) | {"profile": [{key: it for key, it in row.items() if key != "location"} for row in rows]}
