"""A thread has one instruction pointer. A channel that goes another way is switched off, and waits at an address."""

from collections.abc import Mapping

from lanestep.core.errors import UnsupportedError
from lanestep.engine.memory import CODE_WINDOW
from lanestep.lanes.functions import ballot, lanes_of
from lanestep.lanes.naming import named
from lanestep.lanes.trace import Registers, Trace
from lanestep.lanes.values import U32, U64, Value, const, select
from lanestep.targets.intel.instruction import IntelInstruction
from lanestep.targets.intel.meanings.operation import Operation, spelled_as
from lanestep.targets.intel.platforms import CHANNELS, ENABLED, FLAG, GRF, WAITS_AT

_EACH = tuple(range(CHANNELS))
_ALL = Registers(WAITS_AT, 0, WAITS_AT.count)


def waiting_place(instruction: IntelInstruction, by_address: Mapping[int, IntelInstruction]) -> int | None:
    """Where the channels that it switches off will go on."""
    name, targets = instruction.mnemonic, instruction.targets
    if name in ("while", "call") or (name == "goto" and targets and targets[-1] <= instruction.address):
        return instruction.end
    if not targets or name in ("endif", "join", "jmpi"):
        return None
    if name == "break":  # it names its loop's while
        return by_address[targets[-1]].end if targets[-1] in by_address else targets[-1]
    return targets[0 if name == "if" else -1]


@named("waiting_at({address})", "waiting_at(a) has a bit for each channel that was switched off until address a")
def _waiting(trace: Trace, address: Value) -> Value:
    return ballot(trace.region(_ALL, const(0, U32), U32, _EACH) == address + 1).to(U32)


@named("{address} for the channels of {mask}")
def _parked(trace: Trace, mask: Value, address: Value) -> Value:
    return select(lanes_of(mask), address + 1, trace.region(_ALL, const(0, U32), U32, _EACH))


@named("waits_at")
def _places(trace: Trace) -> Value:
    return trace.region(_ALL, const(0, U32), U32, _EACH, writes=True)


def arrival(address: int) -> Trace:
    """The channels that wait at an instruction are switched on before it."""
    trace = Trace(width=CHANNELS)
    enabled = trace.read(Registers(ENABLED, 0))[0]
    trace.write(Registers(ENABLED, 0), [enabled | _waiting(trace, trace.immediate(address))])
    return trace


def _holding(op: Operation) -> Value:
    """A bit for each channel in which the predicate holds. A branch of one channel decides for all."""
    it = op.statement
    if it.flag is None:
        return const(-1, U32)
    if it.size == 1 or it.group in ("any32h", "all32h") or (it.group[-1:] == "h" and int(it.group[3:-1]) >= it.size):
        return select(op.predicate(), -1, 0)
    if it.group:
        return ballot(op.predicate()).to(U32) << it.first
    bits = spelled_as(f"f{it.flag // 32}.{it.flag // 16 % 2}", op.word(FLAG, it.flag // 32) >> it.flag % 32)
    return ~bits if it.is_inverted else bits


def _call_registers(op: Operation, offset: int, values: tuple[Value, Value]) -> None:
    old = op.region(GRF, offset, U32, (0,), writes=True), op.region(GRF, offset + 4, U32, (0,), writes=True)
    for target, value in zip(old, values, strict=True):
        op.trace.write_to(target, value)


def branch(op: Operation, waits_at: int | None) -> None:
    it, trace, targets = op.statement, op.trace, op.instruction.targets
    trace.width, trace.first_lane = CHANNELS, 0
    if not targets and it.name != "ret":
        raise UnsupportedError(f"{it.name} through a register has no meaning yet")
    if it.name == "jmpi":
        return trace.branch(targets[0], op.predicate())
    enabled, own = op.word(ENABLED), -1 if it.size == 1 else (1 << it.size) - 1 << it.first
    if it.name in ("endif", "join", "while"):
        enabled |= _waiting(trace, trace.immediate(op.instruction.address))
    chosen = enabled & own & _holding(op)
    is_taken_by_chosen = waits_at == op.instruction.end and it.name not in ("if", "else", "break", "cont", "halt")
    is_taken_by_chosen &= it.name != "goto" or targets[-1] <= op.instruction.address
    # On Gen9 a goto forward is like an if: the channels in which its predicate fails take it.
    is_like_if = it.name == "if" or (it.name == "goto" and not op.instruction.platform.has_scoreboard)
    leaving = enabled & own & ~chosen if is_taken_by_chosen or is_like_if else chosen
    if it.name in ("endif", "join"):
        leaving = const(0, U32)
    else:
        place = op.region(GRF, op.sources[0].offset, U32, (0,)) if waits_at is None else trace.immediate(waits_at)
        trace.write_to(_places(trace), _parked(trace, leaving, place))
    left = enabled & ~leaving
    trace.write(Registers(ENABLED, 0), [left])
    if it.name == "ret":
        callers = op.region(GRF, op.sources[0].offset + 4, U32, (0,))
        trace.jump(place.to(U64) + CODE_WINDOW, callers & ~(leaving | _waiting(trace, place) & ~left) == 0)
    elif is_taken_by_chosen:
        trace.branch(targets[-1], chosen != 0)
    elif it.name == "else":
        trace.branch(targets[0], _waiting(trace, trace.immediate(op.instruction.end)) & own & ~enabled == 0)
    elif targets[0] != op.instruction.end:
        trace.branch(targets[0], left & own == 0)
    if it.name == "call":
        _call_registers(op, op.result.offset, (trace.immediate(op.instruction.end), chosen))
