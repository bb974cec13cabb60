"""Compare seeded random ARB programs with llvmpipe: python -m tools.random_arb [COUNT]

Values are multiples of small powers of two, so that arithmetic is exact, and a comparison cannot tip over. What an
approximate instruction gives goes only into the final sum.
"""

import random
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np

import lanestep
from lanestep.core.types import Array
from tools.llvmpipe import POINTS, UNTOUCHED, Llvmpipe

TOLERANCE = 2e-4
_EXACT = {"MOV ABS FLR FRC SWZ": 1, "ADD SUB MUL MIN MAX SLT SGE DP3 DP4 DPH DST XPD": 2, "MAD": 3}
_APPROXIMATE = "RCP RSQ EX2 LG2 POW LIT"


class Size(NamedTuple):
    largest: float
    fraction_bits: int


class Writer:
    def __init__(self, seed: int) -> None:
        self.random, self.is_vertex = random.Random(seed), seed % 2 == 0
        self.sizes, self.used = dict.fromkeys(("t0", "t1", "t2"), Size(2, 2)), Counter[str]()
        self.inputs = (
            ["vertex.attrib[1]", "vertex.attrib[2]"]
            if self.is_vertex
            else ["fragment.texcoord[0]", "fragment.texcoord[1]"]
        )
        self.lines = [
            "TEMP t0, t1, t2, rough, safe;",
            f"ATTRIB first = {self.inputs[0]}; ALIAS again = first;",
            "PARAM table[] = { program.local[0..1], {0.5, -1}, program.env[3], state.matrix.program[0].transpose };",
            f"MOV t0, first; MOV t1, {self.inputs[1]}; MOV t2, table[3]; MOV rough, 0;",
        ]

    def letters(self) -> str:
        return "xyzw" if self.is_vertex else self.random.choice(["xyzw", "rgba"])

    def register(self) -> tuple[str, Size]:
        pick = self.random.choice
        numbers = ", ".join(str(self.random.randint(-8, 8) / 4) for _ in range(self.random.randint(1, 4)))
        fixed = [*self.inputs, "again", f"table[{pick(range(8))}]", f"program.env[{pick(range(4))}]", f"{{{numbers}}}"]
        name = pick(pick([[*self.sizes], [*self.sizes], [*fixed, f"state.matrix.program[0].row[{pick(range(4))}]"]]))
        return name, self.sizes.get(name, Size(2, 2))

    def source(self, counts: tuple[int, ...] = (0, 1, 4, 4)) -> tuple[str, Size]:
        (name, size), swizzle = (
            self.register(),
            "".join(self.random.choices(self.letters(), k=self.random.choice(counts))),
        )
        return self.random.choice(["", "", "-"]) + name + f".{swizzle}" * bool(swizzle), size

    def add(self, name: str, result: str, sources: list[str], defined: int = 4) -> None:
        mask = "".join(it for it in self.letters()[:defined] if self.random.random() < 0.7) or "x"
        saturation = "_SAT" * (not self.is_vertex and self.random.random() < 0.15)
        self.lines.append(f"{name}{saturation} {result}.{mask}, {', '.join(sources)};")
        self.used[name] += 1

    def exact(self) -> None:
        counts = _EXACT | ({} if self.is_vertex else {"CMP LRP": 3})
        name, count = self.random.choice([(it, count) for names, count in counts.items() for it in names.split()])
        texts, sizes = map(list, zip(*(self.source() for _ in range(count)), strict=True))
        if name == "SWZ":
            (register, sizes[0]), choices = self.register(), self.random.choices(self.letters() + "01", k=4)
            texts = [register, *(self.random.choice(["", "-"]) + it for it in choices)]
        largest, bits = max(it.largest for it in sizes), max(it.fraction_bits for it in sizes)
        is_product = name in "MUL MAD DP3 DP4 DPH DST XPD LRP"
        largest, bits = (4 * largest**2, 2 * bits) if is_product else (largest * (1 + (name in "ADD SUB")), bits)
        if largest <= 1024 and bits <= 8:
            self.add(name, result := self.random.choice([*self.sizes]), texts, 3 if name == "XPD" else 4)
            self.sizes[result] = Size(
                max(largest, self.sizes[result].largest), max(bits, self.sizes[result].fraction_bits)
            )

    def approximate(self) -> None:
        name = self.random.choice(
            f"{_APPROXIMATE} {'EXP LOG' if self.is_vertex else 'SIN COS SCS TEX TXP TXB'}".split()
        )
        low = 0.25 if name in "RCP LG2 POW LOG RSQ TXP" else -3
        self.lines.append(f"MAX safe, {self.source()[0]}, {low}; MIN safe, safe, 3;")
        scalars = [f"safe.{self.random.choice('xyzw')}" for _ in range(1 + (name == "POW"))]
        if name[0] == "T":  # away from the edges of texels
            self.lines.append("ADD safe.xy, safe, 0.0009765625;")
        if name == "LIT":  # for 0 to the power 0 the specification has 1, and llvmpipe has 0
            self.lines.append("MAX safe.y, safe, 0.5;")
        sources = ["safe", "texture[0]", "2D"] if name[0] == "T" else ["safe"] if name == "LIT" else scalars
        self.add(
            name,
            "rough",
            ["-" * (name in "RCP RSQ LOG" and self.random.random() < 0.5) + sources[0], *sources[1:]],
            2 if name == "SCS" else 4,
        )

    def other(self) -> None:
        if self.is_vertex:
            self.lines.append(f"MAX safe, {self.source()[0]}, -2; MIN safe, safe, 2.5; ARL a.x, safe.y;")
            self.add("MOV", "t2", [f"table[a.x + {self.random.randint(2, 5)}]"])
        else:
            self.lines.append(f"ADD safe, {self.source()[0]}, 1.5; KIL safe;")
        self.used["ARL" if self.is_vertex else "KIL"] += 1

    def program(self, is_linear: bool, clamps: bool) -> str:
        for _ in range(self.random.randint(4, 14)):
            self.random.choices([self.exact, self.approximate, self.other], [12, 4, 1])[0]()
        result = "result.texcoord[0]" if self.is_vertex else "result.color"
        self.lines.append(f"MAD t0, t1, 0.5, t0; MAD t0, t2, -0.25, t0; ADD {result}, t0, rough;")
        head = "!!ARBvp1.0\nADDRESS a; MOV result.position, vertex.attrib[0];" if self.is_vertex else "!!ARBfp1.0"
        sampler = f"# .sampler texture0 {'linear' if is_linear else 'nearest'}, {'clamp' if clamps else 'repeat'}"
        return "\n".join([head, *self.lines, sampler, "END"])


def emulated(text: str, given: dict[str, Array]) -> Array:
    kernel, is_vertex = lanestep.assemble(text)["main"], text.startswith("!!ARBvp")
    result = np.full((POINTS, 4) if is_vertex else (1, POINTS, 4), UNTOUCHED, np.float32)
    names = {
        "attrib1": "a",
        "attrib2": "b",
        "texcoord0": "a",
        "texcoord1": "b",
        "matrix_program0": "matrix",
        "texture0": "texture",
    }
    known = given | {"result_position": result.copy(), "result_texcoord0": result, "result_color": result}
    kernel.launch(1, POINTS, [known.get(names.get(it.name, it.name)) for it in kernel.parameters])
    return result.reshape(POINTS, 4)


def main(count: int = 1000) -> int:
    oracle, used, wrong = Llvmpipe(), Counter[str](), 0
    for seed in range(count):
        shapes = {
            "a": (POINTS, 4),
            "b": (POINTS, 4),
            "local": (2, 4),
            "env": (4, 4),
            "matrix": (4, 4),
            "texture": (2, 4, 4),
        }
        numbers, writer, sampler = np.random.default_rng(seed), Writer(seed), (seed % 4 == 1, seed % 3 == 1)
        given = {name: (numbers.integers(-8, 9, it) / 4).astype(np.float32) for name, it in shapes.items()}
        text = writer.program(*sampler)
        ours, theirs = emulated(text, given), oracle.run(text, given, *sampler)
        used += writer.used
        if not (is_close := np.isclose(ours, theirs, TOLERANCE / 10, TOLERANCE)).all():
            row, wrong = np.argwhere(~is_close)[0][0], wrong + 1
            print(f"seed {seed}, point {row}: {ours[row]}, and llvmpipe has {theirs[row]}\n{text}\n")
    print(f"{count - wrong:,} of {count:,} programs agree, with {len(used)} kinds of instruction")
    return wrong


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
