"""What a module declares, by id."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanestep.core.errors import Location, UnsupportedError
from lanestep.targets.portable.flow import LoopEnd, block_order
from lanestep.targets.spirv.binary import Op, read_string
from lanestep.targets.spirv.grammar import SETS, enumerant, opcodes

Decorations = dict[str, tuple[int, ...]]
_LINES = ("OpLine", "OpNoLine")


class Function(NamedTuple):
    head: list[Op]  # OpFunction, and the parameters
    blocks: dict[int, list[Op]]  # none if it is imported

    @property
    def ops(self) -> Iterator[Op]:
        return (it for ops in (self.head, *self.blocks.values()) for it in ops)


class EntryPoint(NamedTuple):
    name: str
    model: str
    function: int


class Declarations:
    def __init__(self, ops: Sequence[Op]) -> None:
        self.ops = {it.result: it for it in ops if it.result}
        self.names: dict[int | tuple[int, int], str] = {}  # a pair is a member of a structure
        self.decorations = defaultdict[int | tuple[int, int], Decorations](dict)
        self.modes = defaultdict[int, Decorations](dict)
        self.functions, self.entry_points = dict[int, Function](), list[EntryPoint]()
        self.variables: list[Op] = []  # outside the functions
        self.lines: dict[int, Location] = {}  # by address
        self.addressing, self.spec_values = "Logical", dict[int, str]()
        function, block, where = None, list[Op](), None
        for op in ops:
            if op.name in _LINES:
                where = Location(self.string(op.words[0]), op.words[1]) if op.words and op.words[1] else None
                continue
            if op.name == "OpFunction":
                function = self.functions[op.result] = Function(block := [], {})
            elif function and op.name == "OpLabel":
                block = function.blocks[op.result] = []
            self.lines |= {op.address: where} if where and function else {}
            if op.name == "OpFunctionEnd":
                function = where = None
            elif function:
                block.append(op)
            else:
                self._note(op)

    def _note(self, op: Op) -> None:
        words = op.words
        match op.name:
            case "OpName":
                self.names[words[0]] = read_string(words[1:])
            case "OpMemberName":
                self.names[words[0], words[1]] = read_string(words[2:])
            case "OpDecorate" | "OpDecorateId":
                self.decorations[words[0]][enumerant("Decoration", words[1])] = words[2:]
            case "OpMemberDecorate":
                self.decorations[words[0], words[1]][enumerant("Decoration", words[2])] = words[3:]
            case "OpGroupDecorate":
                for target in words[1:]:
                    self.decorations[target] |= self.decorations[words[0]]
            case "OpGroupMemberDecorate":
                for member in zip(words[1::2], words[2::2], strict=True):
                    self.decorations[member] |= self.decorations[words[0]]
            case "OpEntryPoint":
                model = enumerant("ExecutionModel", words[0])
                self.entry_points.append(EntryPoint(read_string(words[2:]), model, words[1]))
            case "OpExecutionMode" | "OpExecutionModeId":
                modes, name = self.modes[words[0]], enumerant("ExecutionMode", words[1])
                modes[name] = modes.get(name, ()) + words[2:]
            case "OpMemoryModel":
                self.addressing = enumerant("AddressingModel", words[0])
            case "OpVariable":
                self.variables.append(op)

    def string(self, id: int) -> str:
        return read_string(self.ops[id].words)

    def built_in(self, id: int) -> str:
        return "".join(enumerant("BuiltIn", it) for it in self.decorations[id].get("BuiltIn", ()))

    def plain(self, op: Op) -> Op:
        """An extended instruction as if it were one of the core."""
        if op.name != "OpExtInst":
            return op
        set_name, number = self.string(op.words[0]), op.words[1]
        opcode = opcodes(SETS[set_name]).get(number) if set_name in SETS else None
        if set_name == "NonSemantic.DebugPrintf":
            return op._replace(name="OpenCL_printf", words=op.words[2:])
        is_note = "DebugInfo" in set_name or set_name.startswith("NonSemantic.")
        name = opcode.name if opcode else "OpLine" if is_note else f"instruction {number} of {set_name}"
        return op._replace(name=name, words=op.words[2:])

    def cases(self, switch: Op) -> list[tuple[int, int]]:
        """Each value with its label."""
        size, words = 1 + (self.ops[self.ops[switch.words[0]].type].words[0] > 32), switch.words[2:]
        return [
            (words[at] | (words[at + 1] << 32) * (size - 1), words[at + size]) for at in range(0, len(words), size + 1)
        ]

    def successors(self, last: Op) -> Sequence[int]:
        if last.name == "OpSwitch":
            return [*(label for _, label in self.cases(last)), last.words[1]]
        return {"OpBranch": last.words, "OpBranchConditional": last.words[1:3]}.get(last.name, ())

    def order(self, function: Function) -> list[int | LoopEnd]:
        """A block that breaks out of a structured loop stays inside it, so that lanes run it in their own round."""
        edges = {label: [*self.successors(ops[-1])] for label, ops in function.blocks.items()}
        merges = (it for it in function.ops if it.name == "OpLoopMerge")
        continues = {it.words[0]: it.words[1] for it in merges}
        for label, targets in edges.items():
            targets += [continues[it] for it in targets if continues.get(it, label) != label]
        return block_order(next(iter(edges)), edges)

    def callees(self, function: int) -> list[int]:
        return [it.words[0] for it in self.functions[function].ops if it.name == "OpFunctionCall"]

    def called_from(self, entry: int) -> list[int]:
        """Itself too, and first."""
        found = block_order(entry, {it: self.callees(it) for it in self.functions})
        for it in (it for it in found if isinstance(it, LoopEnd)):
            raise UnsupportedError(
                f"the function {self.names.get(it.head, it.head)} calls itself, which SPIR-V forbids"
            )
        return [it for it in found if isinstance(it, int)]
