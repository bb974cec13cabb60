"""lanestep analyze."""

import itertools
from collections import Counter
from typing import Any, Unpack

import click

from lanestep.analysis.performance import Analysis, Estimate, Row
from lanestep.analysis.performance import analyze as analyze_kernel
from lanestep.api.running import choose_kernel, default_shape
from lanestep.cli import options
from lanestep.cli.common import place_json, say_remarks, show, show_json
from lanestep.cli.inputs import Source, open_module
from lanestep.core.errors import LaunchError, plural

_BAR, _LINKS = 24, 8


def _place(row: Row) -> str:
    return f"{row.address:#x}" + (f" (line {row.location.line})" if row.location and row.location.line else "")


def _name(row: Row) -> str:
    return next(word for word in row.text.split() if word[0] not in "@(")


def _lost(estimate: Estimate) -> Counter[str]:
    """The cycles in which the first wave does not issue, by their cause."""
    rows, lost = {row.address: row for row in estimate.rows}, Counter[str]()
    for before, row in itertools.pairwise(estimate.rows):
        cause = (row.reason or "a stall count") if row.waits_for is None else _name(rows[row.waits_for])
        lost[cause] += row.cycle - before.cycle - 1
    return +lost


def _show_timeline(estimate: Estimate) -> None:
    rows, chain = estimate.rows, {*estimate.chain}
    scale, width = min(_BAR / (rows[-1].cycle + 1), 1), min(max(len(row.text) for row in rows), 48)
    show(f"{'address':>8}{'line':>6}{'cycle':>7}  {'':{_BAR}}{'live':>5}")
    for before, row in zip([None, *rows], rows, strict=False):
        start, issue = (int(cycle * scale) for cycle in (before.cycle + 1 if before else 0, row.cycle))
        notes = [f"+{row.delay} " * (row.delay > 0) + row.reason] * bool(row.reason)
        notes = [f"{notes[0]}, for {row.waits_for:#x}"] if row.waits_for is not None else notes
        notes += ["three sources in one bank"] * row.has_bank_conflict
        bar, line = " " * min(start, issue) + "." * (issue - start) + "#", (row.location and row.location.line) or ""
        text = f"{'*' if row.address in chain else ' '} {row.text:{width}}  {'; '.join(notes)}"
        show(f"{row.address:>#8x}{line:>6}{row.cycle:>7}  {bar:{_BAR}}{row.live:>5} {text}".rstrip())


def _show_estimate(title: str, estimate: Estimate, timeline: bool) -> None:
    rows = {row.address: row for row in estimate.rows}
    show(f"\n{title}: {plural(len(rows), 'instruction')}, {estimate.cycles:,.0f} cycles, limited by {estimate.limit}")
    shares = sorted(estimate.busy.items(), key=lambda it: -it[1])
    show("  busy:   " + ", ".join(f"{name} {cycles / estimate.cycles:.0%}" for name, cycles in shares))
    if lost := _lost(estimate):
        show("  waits:  " + ", ".join(f"{cycles:,} for {what}" for what, cycles in lost.most_common(_LINKS // 2)))
    if chain := [rows[address] for address in estimate.chain]:
        links = [*map(_name, chain)]
        shown = " > ".join(links[:_LINKS] + ["..."] * (len(links) > _LINKS))
        show(f"  chain:  {chain[-1].cycle - chain[0].cycle:,} cycles from {_place(chain[0])}: {shown}")
    if conflicts := [row for row in estimate.rows if row.has_bank_conflict]:
        show(f"  banks:  {plural(len(conflicts), 'conflict')}, starting at {_place(conflicts[0])}")
    if timeline:
        _show_timeline(estimate)


def _estimate_json(estimate: Estimate) -> dict[str, Any]:
    rows = [row._asdict() | place_json(row.location) for row in estimate.rows]
    return vars(estimate) | {"rows": [{key: it for key, it in row.items() if key != "location"} for row in rows]}


def _show_heading(result: Analysis, arch: str) -> None:
    found = result.occupancy
    wave = "warp" if found.unit == "SM" else "wave"
    source = "fitted to a chip" if result.evidence == "hardware" else "not confirmed by a chip"
    show(f"{result.kernel} on {arch}, with {plural(result.waves, wave)} on one {found.unit}; estimates are {source}")
    blocks = f"{plural(found.blocks, 'block')} of {found.block_threads} threads"
    show(f"occupancy: {found.waves} of {found.most_waves} {wave}s ({blocks}), limited by {found.limited_by}")
    show("most live: " + ", ".join(f"{count} {name}" for name, count in result.pressure.items() if count))


@click.command()
@options.source
@click.option("--warps", "--waves", "waves", default=1, show_default=True, help="How many run at once on one SM or CU.")
@click.option("--block", help="Threads in a block, for the occupancy.")
@click.option("--shared", help="Dynamic shared memory in bytes, for the occupancy.")
@click.option("--loop", type=click.IntRange(min=1), help="Just this loop, with its timeline.")
@click.option("--timeline", is_flag=True, help="Show when each instruction issues, and what it waits for.")
@options.as_json
def analyze(
    waves: int,
    block: str | None,
    shared: str | None,
    loop: int | None,
    timeline: bool,
    as_json: bool,
    **source: Unpack[Source],
) -> None:
    """Estimate the cycles of a kernel and of its loops, and say what limits them."""
    say_remarks(module := open_module(source))
    kernel = choose_kernel(module, source["kernel"])
    size, dynamic = default_shape(kernel, "block", block), default_shape(kernel, "shared", shared)
    result = analyze_kernel(kernel, waves=waves, block=size, shared=dynamic or 0)
    if loop and loop > len(result.loops):
        raise LaunchError(f"{kernel.name} has {plural(len(result.loops), 'loop')}, so there is no loop {loop}")
    loops = {number: it for number, it in enumerate(result.loops, 1) if loop in (None, number)}
    if as_json:
        parts = {"whole": _estimate_json(result.whole), "loops": [*map(_estimate_json, loops.values())]}
        return show_json(vars(result) | parts | {"occupancy": result.occupancy._asdict()})
    _show_heading(result, module.target.name)
    if not loop:
        _show_estimate("one pass", result.whole, timeline)
    for number, found in loops.items():
        _show_estimate(
            f"loop {number}, {_place(found.rows[0])} to {_place(found.rows[-1])}", found, timeline or bool(loop)
        )
