"""List the mnemonics and modifiers that the hardware records confirm: python -m tools.list_recorded ../shared/hopper

Only what the emulator runs goes in, and the tests hold it to the records.
"""

import json
import sys
from pathlib import Path

import lanestep
from lanestep.core.files import write_atomically
from lanestep.targets.nvidia.encoding.codec import SassInstruction
from lanestep.targets.nvidia.meanings import RECORDED, step_of


def recorded_text(records: Path) -> str:
    target = lanestep.target("sm_90")
    rows = json.loads((records / "instructions.json").read_text())
    instructions = [target.decode(bytes.fromhex(row["bytes"])) for row in rows]
    for kernel in lanestep.load(records / "kernels.sm_90.cubin").kernels.values():
        instructions += kernel.instructions
    modifiers: dict[str, set[str]] = {}
    for instruction in instructions:
        assert isinstance(instruction, SassInstruction)
        step = step_of(instruction)
        if not (step.unsupported or step.inexact):
            modifiers.setdefault(instruction.mnemonic, set()).update(instruction.modifiers)
    return "".join(" ".join([mnemonic, *sorted(found)]) + "\n" for mnemonic, found in sorted(modifiers.items()))


if __name__ == "__main__":
    write_atomically(RECORDED, recorded_text(Path(sys.argv[1])).encode())
