"""Logged Markdown as HTML that is safe to embed, for TensorBoard's routes. The pages render their own."""

import html
import re
from functools import cache
from typing import Any

from stepsight.runs.plugins.media import TextTable

# These tags are kept, without attributes. Any other, such as a tokenizer's <s> or <eos>, is shown as text.
PLAIN_TAG = re.compile(
    r"&lt;(/?(?:b|blockquote|br|code|em|h[1-6]|hr|i|li|ol|p|pre|strong|table|tbody|td|th|thead|tr|ul))"
    r"(?:[\s/](?:(?!&[lg]t;).){0,500})?&gt;",
    re.IGNORECASE,
)


def markdown_html(text: str) -> str:
    return str(_parser().render(text)).rstrip("\n") if text else ""


def table_html(table: TextTable, *, markdown: bool) -> str:
    render = markdown_html if markdown else _plain_html
    if table.rank == 0:
        return "".join(render(cell) for row in table.cells for cell in row)
    rows = "".join("<tr>\n" + "".join(f"<td>{render(cell)}</td>\n" for cell in row) + "</tr>\n" for row in table.cells)
    note = f"<p>The first two-dimensional slice of a tensor with {table.rank} dimensions.</p>" if table.rank > 2 else ""
    return f"{note}<table>\n<tbody>\n{rows}</tbody>\n</table>"


def _plain_html(text: str) -> str:
    return PLAIN_TAG.sub(r"<\1>", html.escape(text, quote=False))


@cache
def _parser() -> Any:
    from markdown_it import MarkdownIt

    def render_html(renderer: Any, tokens: Any, index: int, *_: Any) -> str:
        return _plain_html(tokens[index].content)

    parser = MarkdownIt("commonmark", {"xhtmlOut": False}).enable("table")
    parser.add_render_rule("html_inline", render_html)
    parser.add_render_rule("html_block", render_html)
    return parser
