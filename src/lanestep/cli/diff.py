"""lanestep diff."""

import sys
from typing import Unpack

import click

from lanestep.analysis.diff import Diff, Difference
from lanestep.analysis.diff import diff as compare
from lanestep.api.running import choose_kernel
from lanestep.cli import options
from lanestep.cli.common import FAILED, say_remarks, show, show_json
from lanestep.cli.inputs import Source, open_module
from lanestep.core.errors import plural

_MARKS = {"same": " ", "changed": "|", "removed": "<", "added": ">"}
_WIDEST = 72


def _show_rows(rows: list[Difference], context: int) -> None:
    changed = [index for index, row in enumerate(rows) if row.kind != "same"]
    shown = sorted(
        {at for index in changed for at in range(max(index - context, 0), min(index + context + 1, len(rows)))}
    )
    width = min(max((len(rows[index].left or "") for index in shown), default=0), _WIDEST) + 6
    for before, index in zip([-1, *shown], shown, strict=False):
        row = rows[index]
        sides = ((row.left_address, row.left), (row.right_address, row.right))
        left, right = ("" if text is None else f"{address:04x}  {text}" for address, text in sides)
        show("...\n" * (index > before + 1) + f"{left:{width}} {_MARKS[row.kind]} {right}".rstrip())
    show(
        "\n" * bool(changed)
        + (f"the code differs in {plural(len(changed), 'line')}" if changed else "the code is the same")
    )


def _show_counts(result: Diff) -> None:
    for title, counts in (("", result.resources), ("mix", result.mix)):
        width = max(map(len, [*result.resources, *result.mix])) + 2
        show(f"\n{title:{width}}{'left':>8}{'right':>8}")
        for name, (left, right) in counts.items():
            show(f"{name:{width}}{left:>8,}{right:>8,}" + f"{right - left:>+8,}" * (left != right))


@click.command()
@options.source
@click.argument("other", required=False)
@click.option("--other-kernel", help="The kernel on the right, if it has another name.")
@click.option("--other-arch", help="The target on the right, if it is another.")
@click.option("--other-index", type=int, help="The entry on the right.")
@click.option("--ignore-registers", is_flag=True, help="Be blind to their names.")
@click.option("--control", is_flag=True, help="Compare control codes and reuse flags too.")
@click.option("--context", type=click.IntRange(min=0), default=3, help="Equal lines to show around each change.")
@options.as_json
def diff(
    other: str | None,
    other_kernel: str | None,
    other_arch: str | None,
    other_index: int | None,
    ignore_registers: bool,
    control: bool,
    context: int,
    as_json: bool,
    **left: Unpack[Source],
) -> None:
    """Compare two kernels, blind to addresses.

    OTHER is the same file if left out. The exit status is 1 if their code differs.
    """
    right, kernels = left.copy(), []
    right["file"], right["index"] = other or left["file"], other_index
    right["kernel"], right["arch"] = other_kernel or left["kernel"], other_arch or left["arch"]
    for source in (left, right):
        say_remarks(module := open_module(source))
        kernels.append(choose_kernel(module, source["kernel"]))
    result = compare(*kernels, registers=not ignore_registers, control=control)
    if as_json:
        rows = [row._asdict() for row in result.rows]
        show_json({"same": result.same_code, "resources": result.resources, "mix": result.mix, "rows": rows})
    else:
        _show_rows(result.rows, min(context, len(result.rows)))
        _show_counts(result)
    sys.exit(0 if result.same_code else FAILED)
