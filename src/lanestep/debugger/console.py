"""The commands of `lanestep debug`, as gdb's users type them."""

import bisect
import re
from collections.abc import Callable, Iterable, Iterator

from lanestep.core.errors import Error, ParseError, did_you_mean, plural, quoted
from lanestep.core.types import TYPES
from lanestep.debugger import display
from lanestep.debugger.display import FORMATS, across_lanes, place_of, spelled
from lanestep.debugger.places import RegisterPlace
from lanestep.debugger.session import Session, Unit
from lanestep.debugger.stops import Stop
from lanestep.engine.faults import lanes_in, spell_ranges
from lanestep.source.expressions import evaluate_integer, split_top_level

Lines = Iterable[str]
COMMANDS: dict[str, Callable[["Console", str], Lines]] = {}
_SHORT = {
    "b": "break", "c": "continue", "d": "delete", "i": "info", "l": "list", "n": "next", "p": "print", "q": "quit",
    "r": "run", "s": "step", "u": "until", "h": "help", "rs": "reverse-step", "rc": "reverse-continue", "si": "stepi",
    "ni": "nexti", "sp": "stepp", "rsi": "reverse-stepi", "start": "run", "warp": "wave", "disassemble": "list",
    "bt": "where",
    "frame": "where", "exit": "quit", "advance": "until",
}  # fmt: skip
_TOPICS = ("registers", "breakpoints", "lanes", "waves", "warps", "args", "shared")
_REPEATED = (
    "step",
    "stepi",
    "stepp",
    "next",
    "nexti",
    "continue",
    "until",
    "reverse-step",
    "reverse-stepi",
    "reverse-continue",
)
_SIZES = {"b": 8, "h": 16, "w": 32, "g": 64}
_MOST_CHANGED, _AROUND = 6, 2


def command(name: str) -> Callable[[Callable[["Console", str], Lines]], Callable[["Console", str], Lines]]:
    def register(function: Callable[["Console", str], Lines]) -> Callable[["Console", str], Lines]:
        COMMANDS[name] = function
        return function

    return register


def _chosen(word: str, names: Iterable[str], what: str) -> str:
    """A start will do, if it fits just one."""
    names, word = list(names), word.lower()
    fitting = [word] if word in names else [name for name in names if name.startswith(word) and word]
    if len(fitting) != 1:
        hint = (
            f"; it could be {', '.join(fitting)}"
            if fitting
            else did_you_mean(word[:80], names) or f"; there are {', '.join(names)}"
        )
        raise ParseError(f"unknown {what} {quoted(word)}{hint}")
    return fitting[0]


def _with_condition(text: str) -> tuple[str, str]:
    place, *condition = re.split(r"(?:^|\s)if\b", text, maxsplit=1)
    if condition and not condition[0].strip():
        raise ParseError("a condition must follow 'if'")
    return place.strip(), "".join(condition)


class Console:
    def __init__(self, session: Session) -> None:
        self.session, self.scope, self.code = session, session._scope, session._code
        self.wave_name = session._runner.program.machine.wave_name
        self.unit: Unit = "line" if session.kernel._module._origin else "instruction"
        self.format, self.displays = "auto", list[str]()
        self.has_quit, self._last, self._printed = False, "", 0

    def execute(self, line: str) -> str:
        """An empty line repeats a step."""
        match = re.match(
            r"\s*([A-Za-z][\w-]*)?\s*(.*)", line.partition("#")[0] if line.strip() else self._last, re.DOTALL
        )
        assert match
        word, rest = match[1] or "", match[2].strip()
        if not (word or rest):
            return ""
        name = _SHORT.get(word.lower()) or _chosen(word or rest, COMMANDS, "command")
        self._last = f"{name} {rest}" * (name in _REPEATED)
        return "\n".join(COMMANDS[name](self, rest))

    def completions(self, before: str, word: str) -> list[str]:
        """For the last `word` of a line."""
        first = "".join(before.split()[:1])
        first = _SHORT.get(first, first)
        places = (
            self.code.symbols.labels if first in ("break", "tbreak", "until", "list") and " if " not in before else None
        )
        names = COMMANDS if first in ("", "help") else _TOPICS if first == "info" else places or self.scope.names
        return sorted({name for name in names if name.startswith(word)})

    def number(self, text: str, default: int | None = None) -> int:
        if not text and default is not None:
            return default
        return evaluate_integer(text, self.scope.lookup, "this", 0, 2**62)

    def value_lines(self, text: str, format: str) -> Iterator[str]:
        if parts := self.scope.parts_of(text):
            yield from (line for it in parts for line in self.value_lines(it, format))
            return
        value, name, is_bits = self.scope.evaluate(text), text, False
        try:
            place = self.scope.place(text)
        except Error:
            place = None
        if isinstance(place, RegisterPlace):
            registers, is_typed = place.registers, self.scope.symbols.is_virtual
            is_bits, value = place.type is None and registers.length == 1, place.read()
            names = [self.scope.name_of(*registers[:2]), self.scope.alias_of(*registers[:2])]
            other = next((it for it in names if it and it.lower() != text.lower().partition(".")[0] and it != text), "")
            name += f" ({other})" * (bool(other) and place.lane is None and ":" not in text and not is_typed)
            is_mask = "." not in text and place.type and not place.offsets and not is_typed
            format = "hex" if format == "auto" and is_mask else format
        yield from across_lanes(name, spelled(value, format, is_bits))

    def around(self, address: int, before: int, after: int) -> Lines:
        addresses, marked = self.code.addresses, {at for it in self.session.breakpoints for at in it.addresses}
        index = bisect.bisect_left(addresses, address)
        return display.code_lines(
            self.code, addresses[max(index - before, 0) : index + after + 1], self.session.stop.address, marked
        )

    def stop_lines(self, stop: Stop) -> Iterator[str]:
        output = self.session.output
        yield from output[self._printed :].splitlines()
        self._printed = len(output)
        yield from [f"{'fault: ' * (stop.reason == 'fault')}{stop.message}"] * bool(stop.message)
        if stop.reason == "end":
            yield f"the kernel has ended, after {plural(stop.time, 'step')}"
            return
        remark = {"start": ", the start", "interrupted": ", interrupted"}.get(stop.reason, "")
        yield f"block {stop.block}, {self.wave_name} {stop.wave}, lane {stop.lane}; time {stop.time}{remark}"
        yield from self.around(stop.address, _AROUND, _AROUND)
        yield from display.origin_lines(self.session.kernel, stop.address)
        yield from display.lane_lines(stop, self.code)
        for name in stop.changed[:_MOST_CHANGED]:
            yield from self.value_lines(name, self.format)
        if stop.changed[_MOST_CHANGED:]:
            yield "also changed: " + " ".join(stop.changed[_MOST_CHANGED:])
        for text in self.displays:
            try:
                yield from self.show(text)
            except Error as error:
                yield f"{text}: {error.message}"

    @command("break")
    def add_break(self, text: str, is_temporary: bool = False) -> Lines:
        """[LABEL | LINE | *ADDRESS] [if CONDITION]: stop there, as in break loop if block == 3 && R4 < 0"""
        place, condition = _with_condition(text)
        point = self.session.break_at(place or hex(self.session.stop.address), condition)
        point.is_temporary, (first, *others) = is_temporary, point.addresses
        more = f", and at {plural(len(others), 'other place')}" * bool(others)
        return [f"breakpoint {point.number} at {place_of(first, self.code.describe(first)[1])}{more}"]

    @command("tbreak")
    def add_temporary_break(self, text: str) -> Lines:
        """like break, for one time"""
        return Console.add_break(self, text, True)  # type: ignore[call-arg]

    @command("watch")
    def add_watch(self, text: str) -> Lines:
        """PLACE [if CONDITION]: stop when it changes, as in watch R4, watch R4[3] or watch out[7]"""
        point = self.session.watch(*_with_condition(text))
        return [f"watch {point.number} on {point.text}"]

    def _numbers(self, text: str) -> list[int]:
        return [self.number(it) for it in text.split()] or [it.number for it in self.session.breakpoints]

    @command("delete")
    def delete(self, text: str) -> Lines:
        """[NUMBER...]: remove breakpoints and watches"""
        for number in self._numbers(text):
            self.session.delete(number)
        return []

    @command("disable")
    def disable(self, text: str, is_enabled: bool = False) -> Lines:
        """[NUMBER...]: turn them off"""
        for number in self._numbers(text):
            self.session._points.numbered(number).is_enabled = is_enabled
        return []

    @command("enable")
    def enable(self, text: str) -> Lines:
        """[NUMBER...]: turn them on again"""
        return Console.disable(self, text, True)  # type: ignore[call-arg]

    @command("step")
    def step(self, text: str) -> Lines:
        """[COUNT]: run a line of the wave in focus; stepi runs an instruction, and stepp a line of PTX"""
        return self.stop_lines(self.session.step(self.number(text, 1), by=self.unit))

    @command("stepi")
    def step_instruction(self, text: str) -> Lines:
        """[COUNT]: run an instruction"""
        return self.stop_lines(self.session.step(self.number(text, 1)))

    @command("stepp")
    def step_ptx(self, text: str) -> Lines:
        """[COUNT]: run a line of PTX"""
        return self.stop_lines(self.session.step(self.number(text, 1), by="ptx"))

    @command("next")
    def step_over(self, text: str) -> Lines:
        """[COUNT]: like step, over calls"""
        return self.stop_lines(self.session.next(self.number(text, 1), by=self.unit))

    @command("nexti")
    def step_over_instruction(self, text: str) -> Lines:
        """[COUNT]: like stepi, over calls"""
        return self.stop_lines(self.session.next(self.number(text, 1)))

    @command("until")
    def until(self, text: str) -> Lines:
        """[LABEL | LINE | *ADDRESS]: run this wave to there, or out of its loop"""
        return self.stop_lines(self.session.until(text or None))

    @command("continue")
    def resume(self, text: str) -> Lines:
        """[COUNT]: run to a breakpoint, a watched change, a fault or the end"""
        for _ in range(max(self.number(text, 1), 1)):
            if self.session.resume().reason not in ("breakpoint", "watch"):
                break
        return self.stop_lines(self.session.stop)

    @command("run")
    def restart(self, text: str) -> Lines:
        """the same, from the start"""
        self.session.go_to(0)
        here = self.session._accepts()
        return self.stop_lines(self.session._move(lambda: here) if here else self.session.resume())

    @command("reverse-step")
    def step_back(self, text: str) -> Lines:
        """[COUNT]: go back a line; reverse-stepi undoes an instruction"""
        return self.stop_lines(self.session.step_back(self.number(text, 1), by=self.unit))

    @command("reverse-stepi")
    def step_back_instruction(self, text: str) -> Lines:
        """[COUNT]: undo an instruction"""
        return self.stop_lines(self.session.step_back(self.number(text, 1)))

    @command("reverse-continue")
    def resume_back(self, text: str) -> Lines:
        """go back to a breakpoint, a watched change or the start"""
        return self.stop_lines(self.session.resume_back())

    @command("goto")
    def go_to(self, text: str) -> Lines:
        """TIME: go to a time that a stop or why has shown"""
        return self.stop_lines(self.session.go_to(self.number(text)))

    @command("focus")
    def focus(self, text: str) -> Lines:
        """[block X[,Y,Z]] [wave N] [lane N]: look elsewhere; another block means going to its start"""
        first, *parts = re.split(r"\b(block|wave|warp|lane)\b", text)
        if first.strip():
            raise ParseError("expected block, wave or lane and a number, as in: focus block 3 wave 1 lane 7")
        given = {
            key.replace("warp", "wave"): value.strip(" ,()") for key, value in zip(parts[::2], parts[1::2], strict=True)
        }
        block = [self.number(it) for it in split_top_level(given["block"]) or [""]] if "block" in given else None
        wave, lane = (self.number(given[key]) if key in given else None for key in ("wave", "lane"))
        return self.stop_lines(self.session.focus(block=block, wave=wave, lane=lane))

    @command("print")
    def show(self, text: str) -> Lines:
        """[/d /u /x /f /h /t] EXPRESSION: as int, unsigned, hex, float, half or bits; as in p/f R4"""
        match = re.fullmatch(r"(?:/(\w+))?\s*(.*)", text, re.DOTALL)
        assert match
        format = FORMATS.get(match[1] or "") or (
            _chosen(match[1], FORMATS.values(), "format") if match[1] else self.format
        )
        return list(self.value_lines(match[2], format))

    @command("display")
    def add_display(self, text: str) -> Lines:
        """[EXPRESSION]: print it at each stop; without one, stop doing so"""
        lines = self.show(text) if text else []
        self.displays = [*self.displays, text] if text else []
        return lines

    @command("x")
    def examine(self, text: str) -> Lines:
        """[/COUNT d u x f i, b h w g] ADDRESS: memory, as in x/8f out, x/4x shared + 0x400 or x/2xg R2.u64"""
        if not (match := re.fullmatch(r"(?:/(\d{0,6})([a-z]*))?\s*(.+)", text, re.DOTALL)) or set(match[2] or "") - {
            *"duxfi",
            *_SIZES,
        }:
            raise ParseError(f"expected x {self.examine.__doc__}")
        count, letters = int(match[1] or 1), match[2] or ""
        if "i" in letters:
            return self.around(
                self.session.stop.address if match[3] == "$pc" else self.code.resolve(match[3])[0], 0, count - 1
            )
        address, own = self.scope.address(match[3])
        letter, size = (next((it for it in letters if it in some), "") for some in ("duxf", _SIZES))
        kind = {"d": "i", "f": "f", "": own.name[0] if own else "u"}.get(letter, "u")
        type = own if own and not letters else TYPES.get(f"{kind}{_SIZES.get(size) or (8 * own.size if own else 32)}")
        if type is None:
            raise ParseError("there are no floats of that size")
        is_hex = letter == "x" or not (letter or own)
        texts = spelled(
            self.scope.memory(address, type, (count,)).read(), "hex" if is_hex else "int" if kind != "f" else "auto"
        )
        return [f"{address:#x}, {type.name}:", *display.rows_of(texts)]

    @command("set")
    def assign(self, text: str) -> Lines:
        """PLACE = EXPRESSION: change it, in the active lanes. set format hex: how registers are shown"""
        if match := re.fullmatch(r"format\s+(\w+)", text):
            self.format = _chosen(match[1], FORMATS.values(), "format")
            return []
        if not (match := re.fullmatch(r"(?:var(?:iable)?\s+)?([^=]+)=(?!=)(.+)", text, re.DOTALL)):
            raise ParseError(f"expected set {self.assign.__doc__}")
        self.session.assign(match[1].strip(), match[2].strip())
        return self.show(match[1].strip())

    @command("why")
    def why(self, text: str) -> Lines:
        """PLACE [lane N]: the instruction that wrote it, and its inputs; as in why R4 lane 3 or why out[7]"""
        place, *lane = re.split(r"\s+lane\s+", text, maxsplit=1)
        cause = self.session.why(place, lane=self.number(lane[0]) if lane else None)
        if cause is None:
            yield f"nothing has {'written' if isinstance(self.scope.place(place), RegisterPlace) else 'changed'} {text}"
            return
        who = f"block {cause.block}, {self.wave_name} {cause.wave}" + f", lane {cause.lane}" * (cause.lane is not None)
        yield f"{place} was written at time {cause.time} by {who}, in"
        remark = display.remark(cause.text, cause.location)
        yield f"    {place_of(cause.address, cause.location)}  {cause.text}   {remark}".rstrip()
        for name, value in cause.inputs.items():
            alias = self.scope.alias_of(*found[0][:2]) if (found := self.scope.registers(name)) else ""
            alias *= alias != name
            yield from (
                "    " + line
                for line in across_lanes(
                    name + f" ({alias})" * bool(alias), spelled(value, self.format, value.dtype == "i4")
                )
            )

    def _wave_lines(self) -> Iterator[str]:
        for wave in self.session._runner.waves:
            address = self.code.address_of(wave.barrier_op if wave.barrier else wave.op)
            text, where = self.code.describe(address)
            lanes = spell_ranges(lanes_in(wave.active), "lane") if wave.active else "no lane"
            state = (
                f"{'waits' if wave.barrier else lanes} at {place_of(address, where)}  {text}"
                if wave.live
                else "has ended"
            )
            yield f"{' *'[wave.index == self.scope.wave]} {self.wave_name} {wave.index}: {state}"

    @command("info")
    def info(self, text: str) -> Lines:
        """registers [NAME...] | breakpoints | lanes | waves | args | shared"""
        word, *names = text.split() or [""]
        topic, scope = (
            _chosen({"w": "waves", "watchpoints": "breakpoints"}.get(word, word), _TOPICS, "topic"),
            self.scope,
        )
        if topic == "registers":
            names = names or self.session._written_registers()
            return [line for name in names for line in self.value_lines(name, self.format)]
        if topic == "breakpoints":
            kinds = ((it, "break" if it.addresses else "watch") for it in self.session.breakpoints)
            lines = [
                (
                    f"{it.number} {kind} {it.text}{' if ' * bool(it.condition)}{it.condition}:"
                    f" {plural(it.hits, 'hit')}{', off' * (not it.is_enabled)}"
                )
                for it, kind in kinds
            ]
            return lines or ["there are none"]
        if topic == "args":
            return [
                f"{name}: {it[1].name}{list(it[2])} at {it[0]:#x}" if isinstance(it, tuple) else f"{name} = {it}"
                for name, it in scope.arguments.items()
            ]
        if topic == "shared":
            lines = [
                f"{name}: {it.type.name}{list(it.shape)} at shared + {it.offset:#x}"
                for name, it in scope.symbols.shared.items()
            ]
            return [*lines, f"{plural(self.session._runner.state.shared_bytes, 'byte')} in all"]
        return display.lane_lines(self.session.stop, self.code) if topic == "lanes" else self._wave_lines()

    @command("list")
    def list_code(self, text: str) -> Lines:
        """[LABEL | LINE | *ADDRESS]: the code around there"""
        return self.around(self.code.resolve(text)[0] if text else self.session.stop.address, 8, 12)

    @command("where")
    def where(self, text: str) -> Lines:
        """show the stop again"""
        return self.stop_lines(self.session.stop)

    @command("help")
    def help(self, text: str) -> Lines:
        """[COMMAND]"""
        names = (
            [_SHORT.get(text) or _chosen(text, COMMANDS, "command")]
            if text
            else sorted(it for it in COMMANDS if it[-1] != "i")
        )
        return [f"{name:17}{COMMANDS[name].__doc__}" for name in names]

    @command("quit")
    def quit(self, text: str) -> Lines:
        """leave"""
        self.has_quit = True
        return []


def _shortcut(name: str) -> None:
    def focus(console: Console, text: str) -> Lines:
        return console.focus(f"{name} {text}" * bool(text))

    focus.__doc__ = f"N: short for focus {name} N"
    COMMANDS[name] = focus


for _name in ("block", "wave", "lane"):
    _shortcut(_name)
