"""Read the operands of instructions, and what declarations bind."""

import re

from lanestep.core.errors import did_you_mean, quoted
from lanestep.targets.arb import COMPUTE, VERTEX
from lanestep.targets.arb.bindings import GENERIC, MOST_PARAMETERS, Binding, read_binding, roots
from lanestep.targets.arb.operations import TESTS
from lanestep.targets.arb.program import ONE, XYZW, ZERO, ArbProgram, Condition, Literal, Source, Statement, Variable
from lanestep.targets.arb.tokens import Tokens

MEMORY = ("STORAGE", "SHARED", "CBUFFER")
_KINDS = {"vertex": "ATTRIB", "fragment": "ATTRIB", "invocation": "ATTRIB", "result": "OUTPUT"}


class OperandReader:
    def __init__(self, tokens: Tokens, program: ArbProgram) -> None:
        self.tokens, self.program, self.is_nv = tokens, program, program.language == COMPUTE
        self.declares_at_use = False  # for an instruction that is shown alone

    def _literal(self, has_sign: bool) -> Literal:
        def number() -> int | float:
            return (-1 if self.tokens.take("-", "+") == "-" else 1) * self.tokens.number(self.is_nv)

        if not self.tokens.take("{"):
            return Literal((number() if has_sign else self.tokens.number(self.is_nv),) * 4)
        numbers = [number()]
        while len(numbers) < 4 and self.tokens.take(","):
            numbers.append(number())
        self.tokens.expect("}")
        return Literal((*numbers, *(0, 0, 0, 1)[len(numbers) :]))

    def _note(self, binding: Binding) -> None:
        known, is_result = self.program.bindings, binding == Binding("result", "result_position")
        if is_result and "ARB_position_invariant" in self.program.options:
            raise self.tokens.error("with ARB_position_invariant, a program leaves result.position alone")
        known[binding] = None
        for name, number in GENERIC.items() if binding.root == "vertex" else ():
            if Binding("vertex", name) in known and Binding("vertex", f"attrib{number}") in known:
                raise self.tokens.error(
                    f"vertex.attrib[{number}] may be the same as the {name}, so only one can be bound"
                )

    def bound(self, allows_many: bool = False, has_sign: bool = True) -> Variable:
        """A variable without a name."""
        if self.tokens.peek().kind != "name":
            return Variable("", "PARAM", [self._literal(has_sign)])
        if self.tokens.peek().text not in roots(self.program.language):
            known = sorted(roots(self.program.language))
            raise self.tokens.unexpected(f"a constant, or a binding that starts with one of {', '.join(known)},", known)
        found = read_binding(self.tokens, self.program.language, allows_many)
        for binding in found:
            self._note(binding)
        return Variable("", _KINDS.get(found[0].root, "PARAM"), [*found])

    def named(self) -> Variable:
        name, known = self.tokens.name(), self.program.variables
        if self.declares_at_use:
            known.setdefault(name, Variable(name, "TEMP"))
        if name not in known:
            hint = (
                did_you_mean(name[:80], [*known, *roots(self.program.language)]) or f"; write TEMP {name[:80]}; first"
            )
            raise self.tokens.error(f"{quoted(name)} is not declared{hint}")
        return known[name]

    def _variable(self) -> Variable:
        first = self.tokens.peek()
        if first.kind == "name" and first.text not in roots(self.program.language):
            return self.named()
        if first.kind not in ("name", "number") and first.text != "{":
            raise self.tokens.unexpected("an operand")
        return self.bound(has_sign=False)

    def _components(self, text: str) -> tuple[int, ...]:
        for letters in ("xyzw", "rgba")[: 1 if self.program.language == VERTEX else 2]:
            if all(it in letters for it in text):
                return tuple(map(letters.index, text))
        either = "" if self.program.language == VERTEX else ", or else r, g, b and a"
        raise self.tokens.error(f"the components are x, y, z and w{either}, and not {quoted(text)}")

    def _swizzle(self, is_scalar: bool = False) -> tuple[int, ...]:
        if not self.tokens.take("."):
            if is_scalar:
                raise self.tokens.error("this operand is a scalar, so it needs one component, such as .x")
            return XYZW
        found = self._components(self.tokens.name("a swizzle"))
        if len(found) not in (1, 4)[: 1 if is_scalar else 2]:
            raise self.tokens.error(
                "a scalar has one component" if is_scalar else "a swizzle has one component or four"
            )
        return (found * 4)[:4]

    def _indexed(self, variable: Variable) -> Source:
        tokens, is_memory = self.tokens, variable.kind in MEMORY
        if not variable.is_array:
            if tokens.peek().text == "[":
                raise tokens.error(f"{variable.name or 'this'} is no array", tokens.peek())
            return Source(variable)
        if not tokens.take("["):
            raise tokens.error(f"{variable.name} is an array, so it needs an index, as in {variable.name}[0]")
        most, index, sign = 2**31 - 1 if is_memory else len(variable.items) - 1, None, "+"
        if tokens.peek().kind == "name":
            register = self.named()
            if register.kind != ("TEMP" if self.is_nv else "ADDRESS"):
                raise tokens.error(
                    "an index is a number" + (", or a TEMP" if self.is_nv else ", or in a vertex program an ADDRESS")
                )
            index = (register, self._swizzle(is_scalar=True)[0])
            if index[1] and not self.is_nv:
                raise tokens.error("an address register has just .x")
            bindings = [it for it in variable.items if isinstance(it, Binding)]
            if len({*bindings}) < len(bindings):
                raise tokens.error(f"{variable.name} binds something twice, so its index must be a number")
            sign, most = tokens.take("+", "-"), most if is_memory else MOST_PARAMETERS
        offset = tokens.integer(f"an index of {variable.name}", 0, most, self.is_nv) if sign else 0
        tokens.expect("]")
        return Source(variable, offset=-offset if sign == "-" else offset, pointer=index)

    def _readable(self) -> Source:
        variable = self._variable()
        if variable.kind not in ("TEMP", "ATTRIB", "PARAM"):
            problem = {"OUTPUT": "a result cannot be read", "ADDRESS": "an address register serves as an index alone"}
            raise self.tokens.error(problem.get(variable.kind, "memory is read by a load, such as LDB or LDS"))
        return self._indexed(variable)

    def source(self, is_scalar: bool) -> Source:
        is_negated, has_bars = self.tokens.take("-", "+") == "-", self.is_nv and bool(self.tokens.take("|"))
        if has_bars:
            self.tokens.take("-", "+")
        is_number = self.is_nv and self.tokens.peek().kind == "number"
        found = self._readable()._replace(negated=(is_negated,) * 4, absolute=has_bars)
        found = found._replace(swizzle=self._swizzle(is_scalar and not is_number))
        if has_bars:
            self.tokens.expect("|")
        return found

    def extended_swizzle(self) -> Source:
        found, signs, parts = self._readable(), [], []
        for _ in range(4):
            self.tokens.expect(",")
            signs.append(self.tokens.take("-", "+") == "-")
            if len(self.tokens.peek().text) != 1 or not self.tokens.peek().text.isalnum():
                raise self.tokens.unexpected("0, 1 or one component")
            parts.append(self.tokens.next().text)
            self._components("".join(it for it in parts if it not in "01"))
        swizzle = tuple({"0": ZERO, "1": ONE}[it] if it in "01" else self._components(it)[0] for it in parts)
        return found._replace(swizzle=swizzle, negated=tuple(signs))

    def memory(self, kind: str) -> Source:
        if self.declares_at_use:
            name = self.tokens.peek().text
            self.program.variables[name] = Variable(name, kind, is_array=True)
        if (variable := self.named()).kind != kind:
            raise self.tokens.error(
                f"this instruction needs what {kind} declares, and {variable.name} is a {variable.kind}"
            )
        return self._indexed(variable)

    def result(self, statement: Statement) -> None:
        variable, is_address = self._variable(), statement.mnemonic == "ARL"
        if variable.kind not in (("ADDRESS",) if is_address else ("TEMP", "OUTPUT")) and not self.declares_at_use:
            raise self.tokens.error("ARL writes an ADDRESS" if is_address else "only a TEMP or a result can be written")
        statement.result = variable
        if self.tokens.take("."):
            statement.mask = self._components(self.tokens.name("a write mask"))
            if list(statement.mask) != sorted({*statement.mask}):
                raise self.tokens.error("a write mask has its components once each and in order, as in .xzw")
        if is_address and statement.mask != (0,):
            raise self.tokens.error("an address register is written as .x")
        statement.condition = self.condition() if self.is_nv and self.tokens.peek().text == "(" else None

    def condition(self) -> Condition:
        is_enclosed = self.tokens.take("(")
        if not (match := re.fullmatch(rf"({'|'.join(TESTS)})([01]?)", self.tokens.peek().text)):
            raise self.tokens.unexpected("a test such as NE.x", TESTS)
        self.tokens.next()
        found = Condition(match[1], int(match[2] or 0), self._swizzle())
        if is_enclosed:
            self.tokens.expect(")")
        return found
