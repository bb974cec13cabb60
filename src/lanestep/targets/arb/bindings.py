"""What a program can bind: attributes, results, parameters and OpenGL's state."""

import re
from functools import cache
from typing import NamedTuple

from lanestep.targets.arb import COMPUTE, FRAGMENT, VERTEX
from lanestep.targets.arb.tokens import Tokens

MOST_PARAMETERS = 1024
_FACE, _COLORS = "{,.front,.back}", "ambient,diffuse,specular"
_COMMON = f"""
    program.{{env,local}}[] state.material{_FACE}.{{{_COLORS},emission,shininess}} state.fog.{{color,params}}
    state.light[].{{{_COLORS},position,attenuation,half,spot.direction}} state.lightprod[]{_FACE}.{{{_COLORS}}}
    state.lightmodel.ambient state.lightmodel{_FACE}.scenecolor
    state.matrix.{{modelview,modelview[],projection,mvp,texture,texture[],program[]}}{{,.inverse,.transpose,.invtrans}}{{,.row[]}}
"""
_PATTERNS = {
    VERTEX: f"""{_COMMON} vertex.{{position,normal,fogcoord,texcoord,texcoord[],attrib[]}}
        vertex.color{{,.primary,.secondary}}
        result.{{position,fogcoord,pointsize,texcoord,texcoord[]}} result.color{_FACE}{{,.primary,.secondary}}
        state.texgen{{,[]}}.{{eye,object}}.{{s,t,r,q}} state.clip[].plane state.point.{{size,attenuation}}""",
    FRAGMENT: f"""{_COMMON} fragment.{{position,fogcoord,texcoord,texcoord[]}} fragment.color{{,.primary,.secondary}}
        result.{{color,depth}} state.texenv{{,[]}}.color state.depth.range""",
    COMPUTE: "program.{env,local}[] invocation.{localid,globalid,groupid,groupcount,groupsize,localindex}",
}
_COUNTS = {"env": MOST_PARAMETERS, "local": MOST_PARAMETERS, "attrib": 16, "row": 4, "modelview": 1}  # else 8
_INDEXED = re.compile(r"\b(texcoord|texture|texgen|texenv)\b(?!\[)")
# A program may not bind both of such a pair.
GENERIC = {"position": 0, "normal": 2, "color": 3, "color_secondary": 4, "fogcoord": 5} | {
    f"texcoord{at}": 8 + at for at in range(8)
}


class Binding(NamedTuple):
    """Four numbers. `name` is that of the launch's parameter, of which these are a row."""

    root: str
    name: str
    row: int = 0
    form: str = ""  # of a matrix: plain, inverse, transpose or invtrans


def _expanded(pattern: str) -> list[str]:
    if not (match := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    return [it for part in match[1].split(",") for it in _expanded(pattern.replace(match[0], part, 1))]


@cache
def _following(language: str) -> dict[str, set[str]]:
    """For each start of a binding, what may come next; the empty string if it can end there."""
    found: dict[str, set[str]] = {}
    for path in (it for pattern in _PATTERNS[language].split() for it in _expanded(pattern)):
        parts = re.findall(r"\.?\w+|\[\]", path)
        for at, part in enumerate([*parts, ""]):
            found.setdefault("".join(parts[:at]), set()).add(part)
    return found


def roots(language: str) -> set[str]:
    return _following(language)[""]


def _indices(tokens: Tokens, word: str, allows_many: bool) -> range:
    first = last = tokens.integer(f"the index of {word}", 0, most := _COUNTS.get(word, 8) - 1)
    if word in ("env", "local", "row") and allows_many and tokens.take(".."):
        last = tokens.integer("the end of this range", first, most)
    tokens.expect("]")
    return range(first, last + 1)


def read_binding(tokens: Tokens, language: str, allows_many: bool = False) -> list[Binding]:
    following, first = _following(language), tokens.next()
    path = spelled = word = first.text
    rows: range | None = None
    while True:
        if "[]" in following[path] and tokens.take("["):
            indices, path = _indices(tokens, word, allows_many), path + "[]"
            rows, spelled = (
                (indices, spelled) if word in ("env", "local", "row") else (None, f"{spelled}[{indices[0]}]")
            )
        elif tokens.peek().text == "." and "." + tokens.peek(1).text in following[path]:
            tokens.next()
            word = tokens.next().text
            path, spelled = f"{path}.{word}", f"{spelled}.{word}"
        elif "" in following[path]:
            break
        else:
            choices = sorted(it.strip(".").replace("[]", "an index in [ ]") for it in following[path])
            tokens.take(".")
            raise tokens.unexpected(f"one of {', '.join(choices)} after {spelled},", choices)
    root, *parts = re.sub(
        r"\.(front|primary|row)\b|(?<=modelview)\[0\]|[][]", "", _INDEXED.sub(r"\g<0>0", spelled)
    ).split(".")
    if parts[0] != "matrix":
        name = "_".join([root, *parts] if root in ("result", "state") else parts)
        return [Binding(root, name, it) for it in rows or [0]]
    if rows is None and not allows_many:
        raise tokens.error("a matrix has four rows: pick one with .row[0], or bind it to an array", first)
    return [Binding(root, "matrix_" + parts[1], it, [*parts, "plain"][2]) for it in rows or range(4)]
