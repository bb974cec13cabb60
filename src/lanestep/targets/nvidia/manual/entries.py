"""The prose of mnemonics.txt."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lanestep.core.manual import Entry

_FOLDER = Path(__file__).parent


class Article(NamedTuple):
    entry: Entry
    roles: list[list[str]]  # of sources, of predicates that are read, and of those that are written
    example: str
    modifiers: dict[str, str]


@cache
def targets_by_mnemonic() -> dict[str, list[str]]:
    """tools/manual_indexes.py writes the file."""
    index = json.loads((_FOLDER / "index.json").read_bytes())
    return {name: ["sm_" + it for it in numbers.split()] for name, numbers in index.items()}


@cache
def _articles() -> dict[str, Article]:
    articles, modifiers = dict[str, Article](), dict[str, str]()
    for line in (_FOLDER / "mnemonics.txt").read_text(encoding="utf-8").splitlines():
        if line[0] == " ":
            names, _, text = line.partition(": ")
            modifiers.update(dict.fromkeys(names.split(), text))
        elif line[0] != "#":
            names, prose, roles, ptx, amd, example = (it.strip() for it in line.split("|"))
            groups = [[it.strip() for it in group.split(";") if it.strip()] for group in [*roles.split("/"), "", ""]]
            articles |= dict.fromkeys(names.split(), Article(Entry(prose, ptx, amd), groups, example, modifiers := {}))
    return articles


def article(mnemonic: str) -> Article:
    articles = _articles()
    if mnemonic in articles:
        found = articles[mnemonic]
    else:
        found = articles[mnemonic[1:]]
        prose = f"Once for the warp, on uniform registers, {found.entry.prose[0].lower()}{found.entry.prose[1:]}"
        scalars = [it for it in found.entry.counterparts.split(", ") if it.startswith("s_")]
        entry = found.entry._replace(prose=prose, counterparts=", ".join(scalars) or found.entry.counterparts)
        mnemonic, _, operands = found.example.partition(" ")
        found = found._replace(
            entry=entry, example=f"U{mnemonic} " + operands.replace("R", "UR").replace("P", "UP") if operands else ""
        )
    return found._replace(modifiers=articles["*"].modifiers | found.modifiers)
