"""Putting the page together: the first screen as HTML, and then the scripts and their data."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

import jinja2
from markupsafe import Markup

from accelbench_provider import __version__
from accelbench_provider.errors import SpecError
from accelbench_provider.protocol.codec import digest
from accelbench_provider.reporting import headlines
from accelbench_provider.reporting.html.content import PageContent
from accelbench_provider.reporting.html.history import RECENT_POINTS, HistoryData
from accelbench_provider.reporting.html.parts import Part, fitting, size_of
from accelbench_provider.reporting.markdown import counted, percent
from accelbench_provider.reporting.overview.loader import Overview
from accelbench_provider.reporting.overview.runs import run_time
from accelbench_provider.reporting.summary import EMULATED, is_plain_url
from accelbench_provider.reporting.terminal import printable

MAX_PAGE_BYTES = 1_950_000

# In the order in which they use one another. They are joined into one module.
_SCRIPTS = ("dom", "parts", "charts", "results", "history", "speedups", "devices", "cost", "main")
# What the elements around the parts may take.
_MARGIN = 20_000


@dataclass(frozen=True)
class Page:
    index: bytes
    # What had no room in it, by its path from the page.
    beside: Mapping[str, bytes]
    # The same page for where nothing lies beside it.
    alone: bytes


def build_page(overview: Overview, downloads: Mapping[str, bytes]) -> Page:
    content, history = PageContent(overview), HistoryData(overview)
    stamp = digest([overview.location, overview.time])
    script = "\n".join(_static(f"{name}.js") for name in _SCRIPTS)

    def render(inside: Sequence[Part], outside: Sequence[Part]) -> bytes:
        manifest = {
            "stamp": stamp,
            "recent": RECENT_POINTS,
            "beside": {p.name: p.path for p in outside},
        }
        text = _template().render(
            overview=overview,
            numbers={"cells": content.cells, "series": history.numbers},
            downloads=list(downloads),
            parts=inside,
            # Trusted: these hold none of the users' text.
            manifest=Markup(json.dumps(manifest)),
            style=Markup(_static("report.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return text.encode(errors="replace")

    inside = [content.main(), _charts()]
    room = MAX_PAGE_BYTES - _MARGIN - len(render(inside, ()))
    first, whole = [*content.others(), history.catalog()], list(history.whole())
    last = [content.operators(), *(Part.of_bytes(name, data) for name, data in downloads.items())]
    wanted = [*first, *whole, *last]
    if size_of([*first, *whole]) > room:
        wanted = [*first, history.recent(), *last]
    inside += fitting(wanted, room)
    outside = [part for part in (*first, *whole, *last) if part not in inside]
    beside = {part.path: part.as_script(stamp) for part in outside}
    index = render(inside, outside)
    return Page(index, beside, render(inside, ()) if outside else index)


@functools.cache
def _charts() -> Part:
    """BokehJS as its package has it. Importing Bokeh itself would take a second for nothing."""
    found = find_spec("bokeh")
    folder = Path(found.origin).with_name("server") if found and found.origin else Path()
    try:
        scripts = [
            (folder / f"static/js/{name}.min.js").read_bytes() for name in ("bokeh", "bokeh-api")
        ]
    except OSError:
        raise SpecError("the report's charts need Bokeh 3. Run: pip install 'bokeh<4'") from None
    return Part.of_bytes("charts", b"\n".join(scripts))


def _static(name: str) -> str:
    return resources.files(__package__).joinpath("static").joinpath(name).read_text("utf-8")


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.globals.update(headlines=headlines, version=__version__, EMULATED=EMULATED)
    environment.tests["plain_url"] = is_plain_url
    environment.filters.update(
        counted=counted,
        dollars=headlines.dollars,
        percent=percent,
        brief=lambda text, most=300: printable(text[:most]) + "..." * (len(text) > most),
        run_time=lambda run: _moment(time) if (time := run_time(run)) else run,
        moment=lambda seconds: _moment(datetime.fromtimestamp(seconds, timezone.utc)),
    )
    return environment.from_string(_static("index.html.jinja"))


def _moment(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"
