"""Set up memory and each thread's payload as Intel's runtime and the hardware do."""

import ctypes
import struct
from collections.abc import Sequence

import numpy as np

from lanestep.core.arguments import Arguments
from lanestep.core.errors import LaunchError, UnsupportedError
from lanestep.core.launch import Launch
from lanestep.core.regions import REGISTER_BYTES
from lanestep.core.types import Array
from lanestep.engine.memory import CODE_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, Area, buffer_address
from lanestep.engine.program import Program, Step
from lanestep.engine.run import Stage
from lanestep.lanes.functions import LANE, wave_property
from lanestep.lanes.trace import Address, Registers, Space, Trace, Use
from lanestep.lanes.values import U32, U64, const
from lanestep.source.declarations import aligned
from lanestep.targets.intel.meanings.sends import INDIRECT_DATA, INDIRECT_START
from lanestep.targets.intel.platforms import (
    CHANNELS,
    CONTROL,
    ENABLED,
    GRF,
    MAX_SHARED,
    STATE,
    SURFACE_BYTES,
    SURFACES,
    Platform,
)
from lanestep.targets.intel.zebin import KernelInfo, Zebin

_ROWS, _FIRST_BUFFER = buffer_address(1), 2
_CHUNK = 8 * CHANNELS  # bytes that one access of the entry step moves
_BLOCK_WORDS = {"block_x": 1, "block_y": 6, "block_z": 7}  # of r0
_OVERREAD = 256


def _shared_payload_bytes(kernel: KernelInfo) -> int:
    return aligned(max((it.offset + it.size for it in kernel.fields), default=0), REGISTER_BYTES)


def _pushed_bytes(platform: Platform, kernel: KernelInfo) -> int:
    """What a thread finds in its registers. Even one without indices has a register for them."""
    if platform.loads_payload:
        return REGISTER_BYTES + kernel.inline_bytes
    return REGISTER_BYTES + max(kernel.index_bytes, REGISTER_BYTES) + _shared_payload_bytes(kernel)


def _table_bytes(kernel: KernelInfo) -> int:
    return aligned(SURFACE_BYTES * (max(kernel.surfaces, default=-1) + 1), REGISTER_BYTES)


def _row_bytes(platform: Platform, kernel: KernelInfo) -> int:
    """A thread's row has its dispatch mask and its place on the chip, its registers, and the binding table."""
    return 8 + _pushed_bytes(platform, kernel) + _table_bytes(kernel) + _CHUNK


def entry_steps(platform: Platform, kernel: KernelInfo, address: int) -> list[Step]:
    """They lie at an address outside the code."""
    steps, at = [], 8

    def row(trace: Trace, low: int, each: bool) -> Address:
        start = wave_property("index").to(U32) * trace.immediate(_row_bytes(platform, kernel)) + trace.immediate(low)
        return Address(Space.GLOBAL, LANE * 8 + start if each else start, const(_ROWS >> 32, U32), use=Use.UNCOUNTED)

    for file, size in ((GRF, _pushed_bytes(platform, kernel)), (SURFACES, _table_bytes(kernel))):
        for start in range(0, size, _CHUNK):
            length = min(size - start, _CHUNK)
            trace = Trace(width=1 << (length // 8 - 1).bit_length())
            trace.guard = length // 8 > LANE if length < 8 * trace.width else trace.guard
            span = Registers(file, start // REGISTER_BYTES, trace.width // 4)
            target = trace.region(span, const(0, U32), U64, tuple(range(trace.width)), writes=True)
            trace.write_to(target, trace.load(row(trace, at + start, True), U64)[0])
            steps.append(Step(address, trace, counted=False))
        at += size
    trace = Trace(width=1)
    for name, word in _BLOCK_WORDS.items():
        trace.write_to(
            trace.region(Registers(GRF, 0), const(4 * word, U32), U32, (0,), True), wave_property(name).to(U32)
        )
    for file, value in zip(
        (ENABLED, STATE, CONTROL), (*trace.load(row(trace, 0, False), U32, 2), const(0, U32)), strict=True
    ):
        trace.write(Registers(file, 0), [value])
    trace.branch(0)
    return [*steps, Step(address, trace, counted=False)]


def loaded_data(zebin: Zebin) -> tuple[Array, dict[int, int]]:
    """The program's constants and variables, and the address of each of their sections."""
    image, addresses = bytearray(), {}
    for index, it in enumerate(zebin.sections):
        if it.name.startswith((".data", ".bss")):
            addresses[index] = CODE_WINDOW + len(image)
            image += it.data.ljust(aligned(len(it.data), 64) + 64, b"\0")
    for index, address in addresses.items():
        start, (name, _, data) = address - CODE_WINDOW, zebin.sections[index]
        image[start : start + len(data)] = relocated(zebin, name, data, addresses)
    return np.frombuffer(image, np.uint8), addresses


def relocated(zebin: Zebin, section: str, data: bytes, addresses: dict[int, int]) -> bytes:
    patched = bytearray(data)
    for offset, kind, symbol, addend in zebin.relocations(section):
        size = 8 if kind == 1 else 4
        if symbol.section not in addresses or kind not in (1, 2, 3) or offset + size > len(data):
            raise UnsupportedError(
                f"the address of {symbol.name} cannot be filled in yet: it is a function's, or the driver's"
            )
        stored = int.from_bytes(data[offset : offset + size], "little") * (not section.startswith(".text"))
        value = addresses[symbol.section] + symbol.value + addend + stored >> 32 * (kind == 3)
        patched[offset : offset + size] = (value % 256**size).to_bytes(size, "little")
    return bytes(patched)


def _shared_payload(
    kernel: KernelInfo, launch: Launch, given: Sequence[bytes], local_sizes: dict[int, int], private: int
) -> tuple[bytes, int]:
    """Also the size of the block's local memory."""
    payload, shared = bytearray(_shared_payload_bytes(kernel)), kernel.shared + launch.shared
    numbers = {"global_id_offset": launch.offset, "local_size": launch.block, "enqueued_local_size": launch.block}
    numbers |= {"group_count": launch.grid}
    values = {name: struct.pack("<3I", *(it % 2**32 for it in found)) for name, found in numbers.items()}
    values |= {"global_size": struct.pack("<3I", *launch.threads_by_axis), "work_dimensions": bytes([launch.rank])}
    values |= {"private_base_stateless": struct.pack("<Q", LOCAL_WINDOW + private), "buffer_offset": b""}
    for it in kernel.fields:
        if it.mode == "slm":
            start = aligned(shared, 16)
            data, shared = struct.pack("<Q", start), start + local_sizes[it.argument]
        elif it.kind in ("arg_byvalue", "arg_bypointer", "buffer_address") and 0 <= it.argument < len(given):
            data = given[it.argument][it.source_offset :]
        elif (data := values.get(it.kind, b"?")) == b"?":
            raise UnsupportedError(f"{kernel.name} needs {it.kind} in its payload, which has no meaning yet")
        payload[it.offset : it.offset + it.size] = data[: it.size].ljust(it.size, b"\0")
    if shared > MAX_SHARED:
        raise LaunchError(f"a block may have {MAX_SHARED:,} bytes of local memory, and this needs {shared:,}")
    return bytes(payload), shared


def _thread_indices(kernel: KernelInfo, launch: Launch, waves: int) -> Array:
    threads, (x, y, _) = np.arange(waves * kernel.simd).reshape(waves, 1, -1), launch.block
    indices = np.zeros((waves, 3, max(kernel.simd, 16)), np.uint16)
    indices[..., : kernel.simd] = np.hstack([threads % x, threads // x % y, threads // (x * y)])
    return indices.reshape(waves, -1).view(np.uint8)[:, : kernel.index_bytes]


def stage(
    program: Program, platform: Platform, kernel: KernelInfo, image: Array, is_writable: bool, launch: Launch,
    arguments: Arguments, places: Sequence[tuple[int, int]],
) -> Stage:  # fmt: skip
    """`places` has the offset and size of each argument in `arguments.block`."""
    if max(launch.threads_by_axis) >= 2**32:
        raise LaunchError("a grid may have fewer than 2^32 threads along each axis")
    addresses = [buffer_address(_FIRST_BUFFER + index) for index in range(len(arguments.buffers))]
    block, indices = arguments.with_addresses(addresses), {offset: index for index, (offset, _) in enumerate(places)}
    given, waves = [block[offset : offset + size] for offset, size in places], -(-launch.block_threads // kernel.simd)
    scratch, local_sizes = aligned(kernel.scratch, 1024), {indices[offset]: size for offset, size in arguments.locals}
    payload, shared = _shared_payload(kernel, launch, given, local_sizes, waves * scratch)
    sizes = {indices[offset]: arguments.buffers[buffer].size - inside for offset, buffer, inside in arguments.pointers}
    table, own = bytearray(_table_bytes(kernel)), _thread_indices(kernel, launch, waves)
    for entry, index in kernel.surfaces.items():
        if index in sizes:
            struct.pack_into("<8sQ", table, entry * SURFACE_BYTES, given[index], min(sizes[index], 2**32 - 1))
    rows = []
    for wave in range(waves):
        mask = (1 << min(launch.block_threads - wave * kernel.simd, kernel.simd)) - 1
        # Code finds its private memory from its thread's place, which has gaps in sr0 and none in r0.
        place = wave & 7 | (wave >> 3 & 3) << 4 | wave >> 5 << 7
        header = struct.pack("<10I", mask, place, INDIRECT_START, 0, wave, 0, 0, wave * scratch | wave, 0, 0)
        pushed = (
            payload[: kernel.inline_bytes]
            if platform.loads_payload
            else own[wave].tobytes().ljust(REGISTER_BYTES, b"\0") + payload
        )
        rows.append(
            header + pushed.ljust(_pushed_bytes(platform, kernel) - REGISTER_BYTES, b"\0") + table + bytes(_CHUNK)
        )
    started = np.frombuffer(b"".join(rows), np.uint8)
    indirect = np.frombuffer(payload[kernel.inline_bytes :] + own.tobytes() + bytes(_OVERREAD), np.uint8)
    private = waves * (scratch + kernel.private * kernel.simd)
    areas = [
        Area(
            "the program's data",
            Space.GLOBAL,
            CODE_WINDOW,
            image.nbytes,
            image.ctypes.data,
            is_writable,
            is_obscure=True,
        ),
        Area("the payload", Space.GLOBAL, INDIRECT_DATA, indirect.nbytes, indirect.ctypes.data, False, is_obscure=True),
        Area("the dispatch", Space.GLOBAL, _ROWS, started.nbytes, started.ctypes.data, False, is_obscure=True),
        Area("the block's local memory", Space.SHARED, SHARED_WINDOW, shared),
        Area("the threads' scratch", Space.LOCAL, LOCAL_WINDOW, private, is_for_block=True),
    ]
    # A surface has whole words, which compilers count on, so a buffer that ends inside one runs on a longer copy.
    copies = {
        index: ctypes.create_string_buffer(ctypes.string_at(it.host, it.size), aligned(it.size, 4))
        for index, it in enumerate(arguments.buffers)
        if it.size % 4
    }
    for index, (it, address) in enumerate(zip(arguments.buffers, addresses, strict=True)):
        host = ctypes.addressof(copies[index]) if index in copies else it.host
        areas.append(Area(f"buffer {it.name}", Space.GLOBAL, address, aligned(it.size, 4), host, it.writable))

    def finish() -> None:
        for index, copy in copies.items():
            if arguments.buffers[index].writable:
                ctypes.memmove(arguments.buffers[index].host, copy, arguments.buffers[index].size)

    return Stage(program, areas, addresses, (started, indirect, arguments, copies), finish)
