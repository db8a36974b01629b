"""Put a run's findings on one page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from matplotlib.figure import Figure

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #212529; max-width: 1040px; margin: 2rem auto; padding: 0 1rem }
h1, dd, li { overflow-wrap: anywhere } h1 { font-size: 1.5rem } h2 { font-size: 1.1rem; margin: 0 }
p { color: #5c6670; margin: 0 0 .4rem } ul { margin: .3rem 0 0; padding-left: 1.2rem }
header { padding: .8rem 1rem; border-left: 6px solid #8a94a0; border-radius: 6px; background: #f4f5f7 }
header.use { border-color: #2b8a3e; background: #ebfbee } header.skip { border-color: #e67700; background: #fff4e6 }
dl { display: flex; flex-wrap: wrap; gap: .6rem 2.2rem; padding: 1rem; background: #f4f5f7; border-radius: 6px }
dt { color: #5c6670; font-size: .85rem } dd { margin: 0; font-weight: 600 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 1.8rem }
section { overflow-x: auto } .wide { grid-column: 1 / -1 } img { width: 100% }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .25rem .6rem; border-bottom: 1px solid #e3e6ea }
"""
VERDICTS = {
    "use": "Verdict: use the added rows",
    "skip": "Verdict: skip expansion for this data",
    None: "No verdict: this run holds none. Fit again to get one",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Section(NamedTuple):
    title: str
    caption: str
    content: Figure | Table
    wide: bool = False


def _each(tag: str, texts: Iterable[object]) -> str:
    return "".join(f"<{tag}>{escape(str(text))}</{tag}>" for text in texts)


def _section(section: Section) -> str:
    if isinstance(section.content, Table):
        rows = [_each("th", section.content.header), *(_each("td", row) for row in section.content.rows)]
        content = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
    else:
        picture = io.BytesIO()
        section.content.savefig(picture, format="png", dpi=130)
        encoded = base64.b64encode(picture.getvalue()).decode()
        content = f'<img alt="{escape(section.title)}" src="data:image/png;base64,{encoded}">'
    heading = _each("h2", [section.title]) + _each("p", [section.caption])
    return f'<section class="{"wide" if section.wide else ""}">{heading}{content}</section>'


def render(
    title: str, verdict: str | None, reasons: Sequence[str], facts: dict[str, str], found: Iterable[Section]
) -> str:
    verdict = verdict if verdict in VERDICTS else None
    listed = "".join(f"<div>{_each('dt', [name])}{_each('dd', [value])}</div>" for name, value in facts.items())
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>\n<h1>{escape(title)}</h1>"
        f'<header class="{verdict or ""}"><h2>{VERDICTS[verdict]}</h2><ul>{_each("li", reasons)}</ul></header>'
        f"<dl>{listed}</dl>\n<main>{''.join(map(_section, found))}</main></html>\n"
    )
