"""Files that hold several code objects: pick from them, and tell what is in them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from lanestep.core.errors import UnsupportedError, quoted
from lanestep.core.files import Buffer
from lanestep.core.module import UnknownKernel, unknown_kernel
from lanestep.core.names import matching, some_names
from lanestep.targets.amd.code_object import MACHINE_AMDGPU
from lanestep.targets.intel.platforms import MACHINE_INTEL
from lanestep.targets.nvidia.containers import catalog, hosts
from lanestep.targets.nvidia.containers.catalog import Member
from lanestep.targets.nvidia.cubin.reader import is_cubin
from lanestep.targets.nvidia.generations import GENERATIONS, SUPPORTED

_CUPY_HASH = re.compile(rb"[0-9a-f]{32,64}(?=\x7fELF|\x50\xed\x55\xba)")  # before each file of its cache
_MOST_LISTED = 8


@dataclass(frozen=True)
class Selection:
    arch: str | None = None
    kernel: str | None = None
    index: int | None = None
    everywhere: bool = False


def unwrapped(data: Buffer) -> Buffer:
    match = _CUPY_HASH.match(data[:80])
    return data[match.end() :] if match else data


def is_container(data: Buffer) -> bool:
    head = data[:64]
    is_code = is_cubin(head) or (
        head[:4] == hosts.ELF_MAGIC and int.from_bytes(head[18:20], "little") in (MACHINE_AMDGPU, MACHINE_INTEL)
    )
    return hosts.is_host(data) and not is_code and not (head[:4] == hosts.ELF_MAGIC and len(head) < 64)


def _summary(members: list[Member]) -> str:
    counts = Counter(
        it.entry.arch if it.entry.kind == "cubin" else f"{it.entry.arch} {it.entry.kind.upper()}" for it in members
    )
    return ", ".join(name + f" ({count})" * (count > 1) for name, count in counts.items())


def _nothing_fits(members: list[Member], selection: Selection) -> UnsupportedError | UnknownKernel:
    if not members:
        return UnsupportedError("this file is no cubin and holds no fatbin, so it has no GPU code that can be read")
    if fitting := [member for member in members if member.is_supported and member.fits(selection.arch)]:
        names = (name for _, data in catalog.cubins(fitting[:20], None, None) for name in catalog.code_names(data))
        return unknown_kernel(selection.kernel or "", list(dict.fromkeys(names)))
    if selection.arch:
        return UnsupportedError(f"there is no cubin for {selection.arch}; this holds {_summary(members)}")
    return UnsupportedError(f"this holds {_summary(members)}; supported are cubins for: {SUPPORTED}")


def candidates(data: Buffer, selection: Selection, everywhere: bool = False) -> list[Member]:
    members = catalog.members(data, everywhere or selection.everywhere)
    if selection.index is None:
        return members
    if selection.index >= len(members):
        members = catalog.members(data, everywhere=True)
    if not 0 <= selection.index < len(members):
        raise UnsupportedError(f"there is no entry {selection.index}: this file has {len(members):,}, counted from 0")
    return [members[selection.index]]


def selected(data: Buffer, selection: Selection, required: bool = True) -> Iterator[tuple[Member, bytes]]:
    """What is asked for by name or target, and is not where the runtime looks, is looked for in the file's data too."""
    members, is_empty = candidates(data, selection), True
    for found in catalog.cubins(members, selection.arch, selection.kernel):
        is_empty = False
        yield found
    if is_empty and selection.index is None:
        others = candidates(data, selection, everywhere=True)[len(members) :]
        for found in catalog.cubins(others, selection.arch, selection.kernel):
            is_empty = False
            yield found
    if is_empty and required:
        raise _nothing_fits(members, selection)


def require_one_architecture(data: Buffer, selection: Selection) -> None:
    members = [member for member in candidates(data, selection) if member.is_supported]
    if selection.arch is None and len({member.entry.arch.rstrip("af") for member in members}) > 1:
        fitting = [it for it, _ in selected(data, selection)] if selection.kernel else members
        if len({member.entry.arch.rstrip("af") for member in fitting}) > 1:
            raise UnsupportedError(f"this holds cubins for {_summary(fitting)}; pick with --arch")


def too_many(found: list[tuple[Member, bytes]], what: str) -> UnsupportedError:
    rows = [
        f"  {it.index}: {it.entry.arch}, {some_names(catalog.code_names(data), 3)}" for it, data in found[:_MOST_LISTED]
    ]
    rows += ["  and more: see lanestep list"] * (len(found) > _MOST_LISTED)
    return UnsupportedError("\n".join([f"several cubins {what}; pick one with --arch, --kernel or --index:", *rows]))


def only_cubin(data: Buffer, selection: Selection) -> bytes:
    require_one_architecture(data, selection)
    found = list(itertools.islice(selected(data, selection), 4 * _MOST_LISTED))
    if len(found) < 4 * _MOST_LISTED:
        found = [it for it in found if it[0].entry.arch == selection.arch] or found
    if len(found) > 1:
        raise too_many(found, f"have {quoted(selection.kernel)}" if selection.kernel else "fit")
    return found[0][1]


@dataclass(frozen=True)
class Content:
    """One entry of a file."""

    index: int
    kind: str
    arch: str
    size: int
    compression: str
    kernels: list[str] | None  # None if it is not code that can be read


def contents(data: Buffer, selection: Selection) -> Iterator[Content]:
    for member in candidates(data, selection):
        entry = member.entry
        if member.fits(selection.arch):
            is_readable = entry.kind == "cubin" and entry.arch in GENERATIONS and not entry.is_scrambled
            names = catalog.code_names(member.contents(), kernels_only=True) if is_readable else None
            if selection.kernel is None or (names := matching(names or (), selection.kernel)):
                yield Content(member.index, entry.kind, entry.arch, entry.size, entry.compression, names)


def remark_on_data(data: Buffer, selection: Selection) -> str:
    more = len(catalog.members(data, everywhere=True)) - len(catalog.members(data))
    is_news = more and not selection.everywhere and selection.index is None
    return f"its data sections hold {more:,} more; --all lists those too" if is_news else ""
