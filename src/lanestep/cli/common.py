"""What the commands share."""

import json
import re
import sys
from typing import Annotated, Any

import typer

from lanestep.api.examples import PREFIX, example_path
from lanestep.api.loading import Request, load_bytes
from lanestep.core.errors import Location
from lanestep.core.files import read_file, read_stream
from lanestep.core.module import Module

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130

File = Annotated[
    str, typer.Argument(metavar="FILE", help="Assembly, a binary or OpenCL C; - for standard input; or example:NAME.")
]
Arch = Annotated[str | None, typer.Option(help="The target, such as sm_90 or gfx1100, if the file names none.")]
WaveSize = Annotated[int | None, typer.Option(help="32 or 64, on RDNA.")]
Options = Annotated[
    list[str] | None, typer.Option("--option", help="For the OpenCL compiler, as in --option=-O0 or --option=-DN=4.")
]
Json = Annotated[bool, typer.Option("--json", help="Report as JSON.")]


def printable(text: str) -> str:
    """Names from a file must not steer the terminal."""
    encoding = sys.stdout.encoding or "ascii"
    escaped = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(text: str) -> None:
    print(printable(text), flush=True)


def show_json(report: Any) -> None:
    print(json.dumps(report), flush=True)


def place_json(location: Location | None) -> dict[str, Any]:
    return {key: getattr(location, key, None) for key in ("file", "line", "column")}


def open_module(file: str, arch: str | None, wave_size: int | None, options: list[str] | None) -> Module:
    request = Request(arch, wave_size, options or ())
    if file == "-":
        return load_bytes(read_stream(sys.stdin.buffer, "<stdin>"), request, "<stdin>")
    path = str(example_path(file.removeprefix(PREFIX))) if file.startswith(PREFIX) else file
    return load_bytes(read_file(path), request, path)
