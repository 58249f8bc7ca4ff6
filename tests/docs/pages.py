"""The manual's Markdown pages, read as code blocks, inline code, links and anchors."""

import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


class Block(NamedTuple):
    location: str  # FILE:LINE
    language: str
    code: str
    needs: str | None  # from <!-- needs X --> on the line above


class Page:
    def __init__(self, path):
        self.path = path
        self._tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
        self._inline = [child for token in self._tokens for child in token.children or ()]

    def iter_blocks(self):
        for previous, token in zip([None, *self._tokens], self._tokens, strict=False):
            if token.type in ("fence", "code_block"):
                marker = (
                    previous
                    and previous.type == "html_block"
                    and re.fullmatch(r"<!-- needs (.+) -->\s*", previous.content)
                )
                yield Block(
                    f"{self.path.name}:{token.map[0] + 1}", token.info, token.content, marker[1] if marker else None
                )

    def list_inline_code(self):
        return [token.content for token in self._inline if token.type == "code_inline"]

    def list_links(self):
        return [target for token in self._inline if (target := token.attrGet("href") or token.attrGet("src"))]

    def iter_anchors(self):
        """As GitHub makes them from the headings."""
        slug_counts = Counter()
        for heading_open, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if heading_open.type == "heading_open":
                heading_text = "".join(child.content for child in heading.children)
                slug = re.sub(r"[^\w\- ]", "", heading_text.lower()).replace(" ", "-")
                yield f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
                slug_counts[slug] += 1


PAGES = [Page(path) for pattern in ("*.md", "docs/*.md", "examples/*.md") for path in sorted(ROOT.glob(pattern))]


def get_page_name(page):
    return page.path.relative_to(ROOT).as_posix()
