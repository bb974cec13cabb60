"""Where a thread may go from each instruction, and what cr0 holds there."""

import operator
from collections.abc import Sequence

from lanestep.targets.intel.instruction import IntelInstruction

_CHANGES = {"or": operator.or_, "xor": operator.xor, "and": operator.and_}


def successors(code: Sequence[IntelInstruction]) -> list[list[int]]:
    """By index. A ret may go back after any call of the function that it lies in."""
    indices, found = {it.address: index for index, it in enumerate(code)}, []
    calls = [(it.targets[0], it.end) for it in code if it.mnemonic == "call" and it.targets]
    for it in code:
        is_backward = it.mnemonic == "goto" and bool(it.targets) and it.targets[-1] <= it.address
        places = it.targets[-1:] if is_backward else it.targets[:1]
        if it.mnemonic == "ret":
            start = max((entry for entry, _ in calls if entry <= it.address), default=None)
            places = [back for entry, back in calls if entry == start]
        leaves = it.mnemonic in ("jmpi", "call", "ret") and it.statement.flag is None
        places += [it.end] * (not leaves and "EOT" not in it.statement.options)
        found.append([indices[place] for place in dict.fromkeys(places) if place in indices])
    return found


def _mode_after(instruction: IntelInstruction, mode: int | None) -> int | None:
    it = instruction.statement
    if not it.result or it.result.file != "cr":
        return mode
    *others, last = it.sources
    if last.file or it.flag is not None or it.result.size != 4 or it.result.sub:
        return None
    if it.name == "mov":
        return last.number
    is_known = mode is not None and it.name in _CHANGES and others[0].file == "cr" and not others[0].negated
    return _CHANGES[it.name](mode, last.number) if is_known else None


def float_modes(code: Sequence[IntelInstruction]) -> list[int | None]:
    """None where paths disagree, or it was computed."""
    following, modes, pending = successors(code), dict[int, int | None]({0: 0}), [0] * bool(code)
    while pending:
        index = pending.pop()
        after = _mode_after(code[index], modes[index])
        for later in following[index]:
            merged = after if modes.get(later, after) == after else None
            if later not in modes or modes[later] != merged:
                modes[later] = merged
                pending.append(later)
    return [modes.get(index) for index in range(len(code))]
