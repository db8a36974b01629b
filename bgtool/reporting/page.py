"""Put a run's findings on one page that needs no other file."""

import base64
import io
from collections.abc import Iterable
from html import escape

from bgtool.reporting.findings import Section

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #212529; max-width: 1040px; margin: 2rem auto; padding: 0 1rem }
h1, dd { overflow-wrap: anywhere } h2 { font-size: 1.1rem; margin: 0 } p { color: #5c6670; margin: 0 0 .4rem }
dl { display: flex; flex-wrap: wrap; gap: .6rem 2.2rem; padding: 1rem; background: #f4f5f7; border-radius: 6px }
dt { color: #5c6670; font-size: .85rem } dd { margin: 0; font-weight: 600 }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 1.8rem }
.wide { grid-column: 1 / -1 } img { width: 100% }
"""


def _section(section: Section) -> str:
    picture = io.BytesIO()
    section.figure.savefig(picture, format="png", dpi=130)
    return (
        f'<section class="{"wide" if section.wide else ""}"><h2>{escape(section.title)}</h2>'
        f'<p>{escape(section.caption)}</p><img alt="{escape(section.title)}" '
        f'src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"></section>'
    )


def render(title: str, facts: dict[str, str], found: Iterable[Section]) -> str:
    listed = "".join(f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in facts.items())
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{STYLE}</style>\n"
        f"<h1>{escape(title)}</h1><dl>{listed}</dl>\n<main>{''.join(map(_section, found))}</main></html>\n"
    )
