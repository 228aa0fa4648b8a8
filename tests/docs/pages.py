"""The manual's pages, and the examples, commands and links in them."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.needs import ROOT

_GENERATED_NAMES = "commands fleet python records settings sinks targets workloads"
GENERATED = [ROOT / f"docs/reference/{name}.md" for name in _GENERATED_NAMES.split()]
MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
HAND_WRITTEN = [page for page in MANUAL if page not in GENERATED]
PAGES = [*MANUAL, ROOT / "CHANGELOG.md"]


@dataclass(frozen=True)
class Example:
    """A code block."""

    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{name_of(self.page)}:{self.line}"


def name_of(page):
    return str(page.relative_to(ROOT))


@cache
def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def _inline(page, *types):
    children = (child for token in _tokens(page) for child in token.children or ())
    return [child for child in children if child.type in types]


def examples(language=None, pages=PAGES):
    """Return the code blocks in one language, or in all. An indented block's language is ""."""
    return [
        Example(page, token.map[0] + 1, token.info, token.content)
        for page in pages
        for token in _tokens(page)
        if token.type in ("fence", "code_block") and language in (None, token.info)
    ]


def command_lines(page):
    """Return the arguments of each `accelbench` command in shell blocks and inline code."""
    scripts = [example.text.replace("\\\n", " ") for example in examples("sh", [page])]
    scripts += [token.content for token in _inline(page, "code_inline")]
    command = re.compile(r"(?:^|[|;&] |bin/)accelbench ([^|;&\n]+)", re.MULTILINE)
    found = (line for script in scripts for line in command.findall(script))
    return [shlex.split(line, comments=True) for line in found]


def relative_links(page):
    """Return where the page's links and images point, without those to other sites."""
    tokens = _inline(page, "link_open", "image")
    links = (token.attrs.get("href") or token.attrs["src"] for token in tokens)
    return [link for link in links if not link.startswith(("https://", "http://"))]


def anchors(page):
    """Return the anchors that GitHub gives the page's headings. A repeated one gets a number."""
    tokens, found = _tokens(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {
        f"{slug}-{repeats}" if (repeats := found[:index].count(slug)) else slug
        for index, slug in enumerate(found)
    }
