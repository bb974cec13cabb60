"""Spell the values of a trace as a manual would."""

import string
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

from lanestep.lanes.floats import FORMAT_NAMES, Format
from lanestep.lanes.folding import number_of
from lanestep.lanes.trace import Registers
from lanestep.lanes.values import BOOL, F32, Type, Value

Text = tuple[str, int]  # with how tightly it binds
CHOICE, OR, XOR, AND, COMPARISON, SHIFT, SUM, PRODUCT, PREFIX, ATOM = range(10)
_SYMBOLS = {
    "add": ("+", SUM), "sub": ("-", SUM), "mul": ("*", PRODUCT), "div": ("/", PRODUCT), "and": ("&", AND),
    "or": ("|", OR), "xor": ("^", XOR), "shl": ("<<", SHIFT), "shr": (">>", SHIFT),
}  # fmt: skip
_WORDS = {"and": "and", "or": "or", "xor": "xor"}
_FUNCTIONS = {
    "ctpop": "count_ones", "ctlz": "leading_zeros", "cttz": "trailing_zeros", "bitreverse": "reverse_bits",
    "roundeven": "round_even", "fabs": "abs", "lookup": "table",
}  # fmt: skip
_LEAVES = {"lane": "lane", "active": "is_active", "present": "is_present"}
_NOTES = {
    "ballot": "ballot(p) has a bit for each lane in which p holds",
    "pick": "x@n is x in lane n",
    "active": "is_active holds in the lanes that run the instruction",
    "present": "is_present holds in the lanes that have come to it, whatever its guard",
}
_LONGEST = 64  # characters, before a part gets a line of its own


def type_name(type: Type) -> str:
    return f"{type.kind.replace('i', 's')}{type.bits}"


def bare(value: Value) -> Value:
    """Without a change of sign, which matters to few operations."""
    is_cast = value.op == "view" and "f" not in (value.type.kind, value.args[0].type.kind)
    return value.args[0] if is_cast else value


def _is_inverted(value: Value) -> bool:
    return value.op == "xor" and value.args[1].is_constant(-1)


def _constant(value: Value, is_signed: bool) -> Text:
    if value.type == BOOL:
        return ("false", "true")[value.detail], ATOM
    if value.type.kind == "f":
        number = struct.unpack(
            "<f" if value.type == F32 else "<d", value.detail.to_bytes(value.type.bits // 8, "little")
        )[0]
        texts = (repr(float(f"{number:.{digits}g}")) for digits in range(1, 18))
        text = next(
            (
                it
                for it in texts
                if value.type == F32
                and abs(float(it)) < 3e38
                and struct.pack("<f", float(it)) == struct.pack("<f", number)
            ),
            repr(number),
        )
        return text, PREFIX if text[0] == "-" else ATOM
    number = number_of(value.view(Type("i", value.type.bits))) if is_signed and value.type.bits >= 32 else value.detail
    number = value.detail if number < -4096 else number
    return (str(number) if abs(number) <= 64 else hex(number)), PREFIX if number < 0 else ATOM


class Speller:
    """What is used twice, or is long, gets a line of its own in `lines`."""

    def __init__(self, roots: Iterable[Value], spell_registers: Callable[[Registers], str]) -> None:
        self.spell_registers, self.uses = spell_registers, Counter[int]()
        self.lines: list[str] = []
        self.notes: dict[str, None] = {}
        self.names: dict[int, str] = {}
        self.indent, self.count = "", 0
        pending = list(roots)
        while pending:
            value = bare(pending.pop())
            self.uses[id(value)] += 1
            pending += value.args * (self.uses[id(value)] == 1)

    def add_line(self, line: str) -> None:
        self.lines.append(self.indent + line)

    def new_name(self) -> str:
        self.count += 1
        return f"t{self.count}"

    def span(self, values: Sequence[Value]) -> str:
        """The name of consecutive registers, if they are."""
        places = [bare(it).detail if bare(it).op == "place" else None for it in values]
        first = places[0]
        is_run = first and all(it == first._replace(first=first.first + at) for at, it in enumerate(places))
        return self.spell_registers(first._replace(length=len(values))) if first and is_run else ""

    def _register(self, value: Value) -> str:
        return self.span(value.args if value.op == "join" else [value])

    def text(self, value: Value, least: int = CHOICE) -> str:
        text, level = self._shared(bare(value))
        return text if level >= least else f"({text})"

    def typed(self, value: Value, least: int = CHOICE) -> str:
        """Where the sign matters."""
        inner = bare(value)
        if value.op == "const":
            return _constant(value, value.type.kind == "i")[0]
        if value.type.kind == "i" and (name := self._register(inner)):
            return f"{name}.{type_name(value.type)}"
        is_evident = inner.type.kind == "i" and inner.op in ("convert", "call", "shr", "item")
        if inner.op == "convert" and inner.args[0].type.kind != "f" and inner.args[0].type.bits > inner.type.bits:
            is_evident = False  # it is spelled as a field
        if value.type.kind == "u" and is_evident:
            return f"unsigned({self.text(inner)})"
        return f"signed({self.text(inner)})" if value.type.kind == "i" and not is_evident else self.text(inner, least)

    def _shared(self, value: Value) -> Text:
        if id(value) in self.names:
            return self.names[id(value)], ATOM
        text, level = self._spell(value)
        if (self.uses[id(value)] > 1 and len(text) > 16) or (
            len(text) > _LONGEST and self.uses[id(value)] and id(value) not in self.results
        ):
            self.names[id(value)] = self.new_name()
            self.add_line(f"{self.names[id(value)]} = {text}")
            return self.names[id(value)], ATOM
        return text, level

    results: frozenset[int] = frozenset()  # these have a line anyway

    def _field(self, value: Value) -> str:
        """Some bits of a value, if this is that."""
        (inner, amount), bits = (bare(it) for it in value.args), value.type.bits
        if amount.op != "const" or id(inner) in self.names:
            return ""
        start = inner.args[1].detail if inner.op in ("shl", "shr") and inner.args[1].op == "const" else None
        if (
            value.op == "shr"
            and value.type.kind == "i"
            and inner.op == "shl"
            and start is not None
            and start <= amount.detail
        ):
            return f"signed({self.text(inner.args[0], ATOM)}[{bits - 1 - start}:{amount.detail - start}])"
        width = amount.detail.bit_length()
        if value.op != "and" or amount.detail != (1 << width) - 1:
            return ""
        if inner.op == "shr" and start is not None and start + width <= bits:
            return f"{self.text(inner.args[0], ATOM)}[{f'{start + width - 1}:' * (width > 1)}{start}]"
        field = f"[{width - 1}:0]"
        return self.text(inner, ATOM).removesuffix(field) + field if width in (8, 16, 24, 32) else ""

    def _binary(self, value: Value) -> Text:
        (symbol, level), (a, b) = _SYMBOLS[value.op], (bare(it) for it in value.args)
        if value.type == BOOL and _is_inverted(value):
            if _is_inverted(a):
                return self._shared(a.args[0])
            return f"not {self.text(a, ATOM)}", COMPARISON
        if _is_inverted(value) or (value.op == "sub" and a.is_constant(0)):
            return f"~{self.text(a, PREFIX)}" if value.op == "xor" else f"-{self.text(b, PREFIX)}", PREFIX
        if value.op == "add" and b.is_constant(1) and id(a) not in self.names:  # an adder's way to subtract
            if _is_inverted(a):
                return f"-{self.text(a.args[0], PREFIX)}", PREFIX
            if a.op == "add" and _is_inverted(a.args[1]):
                return f"{self.text(a.args[0], SUM)} - {self.text(a.args[1].args[0], PRODUCT)}", SUM
        if value.type.kind != "f" and value.op in ("and", "shr") and (field := self._field(value)):
            return field, ATOM
        if value.op == "add" and b.op == "const" and (text := _constant(b, True)[0])[0] == "-":
            return f"{self.text(a, SUM)} - {text[1:]}", SUM
        if value.type == BOOL:
            return (
                (
                    f"{self.text(a, level if a.op == value.op else COMPARISON)}"
                    f" {_WORDS.get(value.op, symbol)} {self.text(b, COMPARISON)}"
                ),
                level,
            )
        # Operators on bits get brackets that C could do without.
        least = level if level >= SUM or a.op == value.op else PREFIX
        left = self.typed(value.args[0], least) if value.op == "shr" else self.text(a, least)
        return f"{left} {symbol} {self.text(b, level + 1 if level >= SUM else PREFIX)}", level

    def _view(self, value: Value) -> Text:
        inner, sign = bare(value.args[0]), 1 << value.type.bits - 1
        if value.type.kind != "f":
            return f"bits({self.text(inner)})", ATOM
        if inner.op in ("xor", "and") and inner.args[1].is_constant(sign if inner.op == "xor" else sign - 1):
            text = self._view(Value("view", value.type, inner.args[:1]))
            return (f"-{text[0]}", PREFIX) if inner.op == "xor" else (f"abs({text[0]})", ATOM)
        name = self._register(inner)
        return f"{name}.{value.type}" if name else f"as_{value.type}({self.text(inner)})", ATOM

    def _convert(self, value: Value) -> Text:
        source = value.args[0]
        if source.op in ("ballot", "wave") or source.detail == "cttz":  # no wider than they need be
            return self._shared(source)
        if "f" in (source.type.kind, value.type.kind) or source.type.bits < value.type.bits:
            return f"{type_name(value.type)}({self.typed(source)})", ATOM
        inner, start = bare(source), 0
        if (
            inner.op == "shr"
            and inner.args[1].op == "const"
            and inner.args[1].detail + value.type.bits <= inner.type.bits
        ):
            inner, start = inner.args[0], inner.args[1].detail
        text, field = self.text(inner, ATOM), f"[{start + value.type.bits - 1}:{start}]"
        return text.removesuffix(field if not start else "") + field, ATOM

    def argument(self, argument: Any) -> str:
        if isinstance(argument, Value):
            return self.typed(argument)
        if isinstance(argument, Format):
            return FORMAT_NAMES.get(argument, f"e{argument.exponent_bits}m{argument.fraction_bits}")
        if isinstance(argument, list | tuple):
            is_values = all(isinstance(it, Value) for it in argument)
            return (argument and is_values and self.span(argument)) or "[" + ", ".join(
                map(self.argument, argument)
            ) + "]"
        return (
            type_name(argument)
            if isinstance(argument, Type)
            else argument.name.lower()
            if isinstance(argument, Enum)
            else hex(argument)
            if isinstance(argument, int) and argument > 64
            else str(argument)
        )

    def _call(self, value: Value) -> Text:
        template, arguments, note, _ = value.detail
        self.notes |= {note: None} if note else {}
        if template[0] == "{" and isinstance(
            arguments.get(template[1:-1]), Value
        ):  # it changes too little to be worth showing
            return self._shared(bare(arguments[template[1:-1]]))
        text = ""
        for literal, name, how, _ in string.Formatter().parse(template):
            found = arguments.get(name or "")
            if how == "joined":  # the first is the lowest
                text += literal + ", ".join(self.text(it) for it in reversed(found or ()))
            else:
                text += literal + (self.argument(found) if name else "")
        return text, ATOM

    def _fold(self, value: Value) -> Text:
        size = len(value.args) // 3
        (counter, *states), starts, results = value.args[: size + 1], value.args[size + 1 : -size], value.args[-size:]
        self.names |= {id(counter): "k"} | {id(it): self.new_name() for it in states}
        for state, start in zip(states, starts, strict=True):
            self.add_line(f"{self.names[id(state)]} = {self.text(start)}")
        self.add_line(f"for k in 0..{value.detail - 1}:")
        self.indent += "    "
        self.results |= {id(bare(it)) for it in results}
        for state, result in zip(states, results, strict=True):
            self.add_line(f"{self.names[id(state)]} = {self.text(result)}")
        self.indent = self.indent[4:]
        self.names[id(value)] = " ".join(self.names[id(it)] for it in states)
        return self.names[id(value)], ATOM

    def _item(self, value: Value) -> Text:
        whole = value.args[0]
        if whole.op == "fold":
            return (self.names.get(id(whole)) or self._fold(whole)[0]).split()[value.detail], ATOM
        is_alone = whole.op in ("load", "atomic") and whole.detail[1] == 1
        return self.text(whole, ATOM) + f"[{value.detail}]" * (not is_alone), ATOM

    def _spell(self, value: Value) -> Text:
        op, args = value.op, value.args
        self.notes |= {_NOTES[op]: None} if op in _NOTES else {}
        if name := self._register(value):
            return name, ATOM
        if op in _SYMBOLS:
            return self._binary(value)
        if op in ("view", "convert", "call", "item"):
            spelled: Text = getattr(self, "_" + op)(value)
            return spelled
        match op:
            case "const":
                return _constant(value, True)
            case "negate":
                return f"-{self.text(args[0], PREFIX)}", PREFIX
            case "compare":
                spell = self.text if value.detail in ("==", "!=") else self.typed
                relation = "<>" if value.detail == "!=" and args[0].type.kind == "f" else value.detail
                return f"{spell(args[0], SUM)} {relation} {spell(args[1], SUM)}", COMPARISON
            case "select" if (
                args[1].op == "sub"
                and args[1].args[0].is_constant(0)
                and args[1].args[1] is args[2]
                and args[0].detail == "<"
                and args[0].args[0] is args[2]
            ):
                return f"abs({self.typed(args[2])})", ATOM
            case "ballot" if args[0].op == "active":
                return "active_lanes", ATOM
            case "select":
                return f"{self.text(args[0], COMPARISON)} ? {self.text(args[1], OR)} : {self.text(args[2])}", CHOICE
            case "join":
                return (
                    f"u64({self.text(args[0])})"
                    if args[1].is_constant(0)
                    else f"{{{self.text(args[1])}, {self.text(args[0])}}}"
                ), ATOM
            case "lanes_of":
                mask = (
                    args[0].args[0]
                    if args[0].op == "convert" or (args[0].op == "join" and args[0].args[1].is_constant(0))
                    else args[0]
                )
                return f"{self.text(mask, ATOM)}[lane]", ATOM
            case "table":
                return (self.text(args[0], ATOM) if len(args) == 1 else self.argument(args)), ATOM
            case "pick":
                return f"{self.text(args[0], ATOM)}@{self.text(args[1], ATOM)}", ATOM
            case "indexed":
                return f"{value.detail.file.name}[{value.detail.first} + {self.text(args[0], SUM)}]", ATOM
            case "wave" | "thread":
                return (
                    "thread." + "xyz"[value.detail] if op == "thread" else value.detail.replace("block_", "block.")
                ), ATOM
        name = value.detail if op in ("intrinsic", "library") else op
        return _LEAVES.get(op) or f"{_FUNCTIONS.get(name, name)}({', '.join(map(self.text, args))})", ATOM
