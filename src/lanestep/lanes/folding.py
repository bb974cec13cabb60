"""Put numbers in place of some nodes of a graph, and work out what follows from them."""

import operator
from collections.abc import Callable
from typing import Any

from lanestep.lanes.functions import join
from lanestep.lanes.naming import values_in
from lanestep.lanes.values import BOOL, FALSE, TRUE, Value, const, select

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "and": operator.and_, "or": operator.or_,
    "xor": operator.xor, "quotient": operator.floordiv,
    "shl": operator.lshift, "shr": operator.rshift, "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def number_of(constant: Value) -> int:
    """With its sign, if its type has one."""
    bits: int = constant.detail
    return bits - (bits > constant.type.highest) * (1 << constant.type.bits)


def _is_same_place(a: Value, b: Value) -> bool:
    is_alike = a.op == b.op in ("place", "view", "join") and a.detail == b.detail
    return is_alike and all(map(_is_same_place, a.args, b.args))


class Folder:
    def __init__(self, leaf: Callable[[Value], Value | None]) -> None:
        """`leaf` gives what stands for a node, if anything does."""
        self.leaf, self.known = leaf, dict[int, Value]()

    def __call__(self, value: Value) -> Value:
        if id(value) not in self.known:
            found = self.leaf(value)
            self.known[id(value)] = self._folded(value) if found is None else found
        return self.known[id(value)]

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple) and values_in(argument):
            return [self._argument(it) for it in argument]
        return self(argument) if isinstance(argument, Value) else argument

    def _folded(self, value: Value) -> Value:
        if not value.args:
            return value
        op, args, detail = value.op, [self(it) for it in value.args], value.detail
        is_known = all(it.op == "const" and it.type.kind != "f" for it in args)
        if op == "call":
            if is_known and isinstance(detail.expansion, Value) and self(detail.expansion).op == "const":
                return self(detail.expansion)
            detail = detail._replace(arguments={name: self._argument(it) for name, it in detail.arguments.items()})
        elif is_known and (op in _OPERATIONS or op == "compare"):
            a, b = map(number_of, args)
            return const(_OPERATIONS[detail or op](a, b if op[:2] != "sh" else min(args[1].detail, 64)), value.type)
        elif op in _OPERATIONS and op != "quotient" and value.type.kind != "f":
            result: Value = _OPERATIONS[op](*args)
            return result
        elif op == "lanes_of" and is_known and args[0].detail & 0xFFFFFFFF in (0, 0xFFFFFFFF):
            return TRUE if args[0].detail else FALSE
        elif op == "select":
            return args[1] if args[1] is args[2] or _is_same_place(*args[1:]) else select(*args)
        elif op == "join":
            return join(*args)
        elif op == "view" or (op == "convert" and is_known and value.type.kind != "f" and value.type != BOOL):
            return args[0].view(value.type) if op == "view" else args[0].to(value.type)
        return Value(op, value.type, tuple(args), detail, value.uniform)
