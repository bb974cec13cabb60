"""The pages as a static site, which needs no server and loads nothing."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from lanestep.reference.explanation import Bits
from lanestep.reference.sandbox import Outcome
from lanestep.reference.words import diagram, outcome_lines, spans

STYLE = """
:root { color-scheme: light dark; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
pre, code { font-size: 0.88em; }
pre { background: #8881; padding: 0.8rem; overflow-x: auto; }
table { border-collapse: collapse; }
td, th { text-align: left; vertical-align: top; padding: 0.2rem 1rem 0.2rem 0; border-top: 1px solid #8883; }
input { font: inherit; width: 100%; padding: 0.4rem; box-sizing: border-box; }
"""
_SEARCH = """<input type="search" aria-label="Search" placeholder="A mnemonic, or words: population count" autofocus>
<script>
document.querySelector("input").oninput = event => {
  const words = event.target.value.toLowerCase().split(" ");
  for (const row of document.querySelectorAll("tbody tr"))
    row.hidden = !words.every(word => (row.textContent + row.dataset.words).toLowerCase().includes(word));
};
</script>"""
Page = Mapping[str, Any]


class Markup(str):
    """Text that is HTML already."""


def _text(value: object) -> str:
    return value if isinstance(value, Markup) else escape(str(value))


def _table(title: str, heads: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    body = "".join("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>\n" for row in rows)
    head = "".join(f"<th>{it}</th>" for it in heads)
    return f"<h2>{title}</h2>\n<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>\n" * bool(body)


def _listing(title: str, lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    return f"<h2>{escape(title)}</h2>\n<pre>{escape(text)}</pre>\n" * bool(text)


def _document(title: str, body: str, root: str) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
    links = f'<a href="{root}index.html">Instructions</a> · <a href="{root}generations.html">Generations</a>'
    style = f'<link rel="stylesheet" href="{root}style.css">'
    return (
        f'<!doctype html>\n<html lang="en">{head}{style}\n<nav>{links}</nav>\n<h1>{escape(title)}</h1>\n{body}</html>\n'
    )


def path_of(vendor: str, mnemonic: str) -> str:
    return f"{vendor.lower()}/{mnemonic}"


def _links(vendor: str, names: Iterable[str], known: Mapping[str, Any], root: str, separator: str = " ") -> Markup:
    paths = ((path_of(vendor, name.partition(" ")[0]), escape(name)) for name in names)
    return Markup(
        separator.join(f'<a href="{root}{path}.html">{name}</a>' if path in known else name for path, name in paths)
    )


def page_html(page: Page, architectures: Sequence[str], known: Mapping[str, Any]) -> str:
    def fields(form: Page) -> Markup:
        text = "; ".join(f"{it['high']}-{it['low']}: {it['name']}" for it in form["fields"])
        return Markup(
            f"<details><summary>{escape(form['encoding'])}</summary>{escape(text)}<p>{escape(form['modifiers'])}</details>"
        )

    evidence = page["evidence"].get("meaning")
    body = f"<p>{escape(page['prose'])}</p>\n<p>On {spans(page['generations'], architectures)}.</p>\n"
    lines = [
        f"{page['text']}    // on {page['target']}",
        "",
        *page["pseudocode"],
        *(f"// {it}" for it in page["notes"]),
    ]
    body += _listing(f"Meaning ({evidence})" if evidence else "An instance", lines)
    if page["outcome"]:
        values = "".join(f" '{name}={it}'" for name, it in page["outcome"]["given"].items())
        command = f"$ lanestep explain --arch {page['target']} '{page['text']}'{values or ' --example'}"
        body += _listing("Example", [command, *outcome_lines(Outcome(**page["outcome"]))])
    body += _listing("Regions", page["regions"])
    body += _table("Operands", ["Operand", "Role"], (it.values() for it in page["operands"]))
    body += _table(
        "Modifiers", ["Modifier", "Means"], (it.values() for it in page["all_modifiers"] or page["modifiers"])
    )
    timing = ((", ".join(it["targets"]), *fact.values()) for it in page["timing_by_target"] for fact in it["facts"])
    body += _table("Timing", ["Targets", "What", "Figure", "Evidence"], timing)
    body += _listing(
        "Encoding (vendor)", diagram(bytes.fromhex(page["raw"]), [Bits(**it) for it in page["bits"]])
    ) * bool(page["bits"])
    forms = ((it["operands"], fields(it), spans(it["targets"], architectures)) for it in page["forms"])
    body += _table("Forms", ["Operands", "Encoding", "Targets"], forms)
    others = [
        (vendor, _links(vendor, names.split(", "), known, "../", ", "))
        for vendor, names in page["counterparts"].items()
    ]
    body += _table("Elsewhere", ["In", "The nearest"], [("PTX", page["ptx"])] * bool(page["ptx"]) + others)
    return _document(page["mnemonic"], body, "../")


def index_html(pages: Mapping[str, Page]) -> str:
    rows = "".join(
        f'<tr data-words="{escape(it["prose"])} {escape(it["ptx"])}">'
        f'<td><a href="{path}.html">{it["mnemonic"]}</a></td>'
        f"<td>{it['vendor']}</td><td>{escape(it['summary'])}</td></tr>\n"
        for path, it in pages.items()
    )
    return _document("GPU instructions", f"{_SEARCH}\n<table><tbody>\n{rows}</tbody></table>\n", "")


def generations_html(changes: Mapping[str, Sequence[Page]], known: Mapping[str, Any]) -> str:
    keys = ("came", "went", "changed_encoding", "changed_forms")
    heads = ["Generation", "Came", "Went", "Changed encoding", "Gained or lost forms"]
    tables = (
        _table(
            vendor,
            heads,
            ([f"{it['to']}, after {it['from']}", *(_links(vendor, it[key], known, "") for key in keys)] for it in rows),
        )
        for vendor, rows in changes.items()
    )
    return _document("Generations", "".join(tables), "")
