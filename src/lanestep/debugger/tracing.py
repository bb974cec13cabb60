"""A record for each instruction that a run executes."""

from collections.abc import Iterator
from typing import Any

from lanestep.debugger.causes import each_register
from lanestep.debugger.places import RegisterPlace
from lanestep.debugger.session import Session
from lanestep.engine.layout import Status


def trace(session: Session) -> Iterator[dict[str, Any]]:
    """In the order of a run on one core. It ends with the instruction that faults, if one does."""
    timeline, runner, scope, code = session._timeline, session._runner, session._scope, session._code
    status = Status.PAUSED
    while status == Status.PAUSED and not timeline.is_over:
        scope.wave, block, now = timeline.cursor.turn, runner.block, timeline.time
        wave = runner.waves[scope.wave]
        step, active = runner.program.steps[runner.index_of(wave.op)], session._enabled_lanes(wave)
        status = timeline.run(now + 1)
        written = [it for it in each_register(step.trace.written) if it.file in scope.counts and block == runner.block]
        if step.address in code.indices and (step.counted or written):
            text, where = code.describe(step.address)
            values = {scope.name_of(*it[:2]): RegisterPlace(runner, scope.wave, it).read() for it in written}
            unsigned = {
                name: (it.astype(f"u{it.itemsize}") if it.dtype.kind == "i" else it).tolist()
                for name, it in values.items()
            }
            place = {
                "time": now,
                "block": block,
                "wave": scope.wave,
                "address": step.address,
                "line": where and where.line,
            }
            record = place | {"text": text, "active": f"{active % 2**64:#x}"}
            yield record | ({"fault": timeline.fault.message} if timeline.fault else {"writes": unsigned})
