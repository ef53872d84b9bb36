"""MkDocs calls this to write the reference of the commands from their parsers."""

import argparse
from collections.abc import Iterator
from typing import Any

from fstlm.cli import build_parser


def on_page_markdown(markdown: str, **_: Any) -> str:
    if "<!-- commands -->" not in markdown:
        return markdown
    return markdown.replace("<!-- commands -->", "\n\n".join(_describe(build_parser(), {})))


def _describe(parser: argparse.ArgumentParser, described: dict[str, str]) -> Iterator[str]:
    """An option that several commands share is described under the first."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _describe(command, described)
            return
    yield from (f"## {parser.prog}", parser.description or "")
    shared: dict[str, list[str]] = {}
    for group in parser._action_groups:
        items = []
        for action in group._group_actions:
            if action.dest == "help":
                continue
            name = f"`{argparse.HelpFormatter('')._format_action_invocation(action)}`"
            item = f"- {name}: {(action.help or '') % vars(action)}."
            if (first := described.setdefault(item, parser.prog)) == parser.prog:
                items.append(item)
            else:
                shared.setdefault(first, []).append(
                    f"`{(action.option_strings or [name[1:-1]])[-1]}`"
                )
        if items:
            title = str(group.title)
            yield from (f"**{title[0].upper()}{title[1:]}**", group.description or "")
            yield "\n".join(items)
    for first, names in shared.items():
        yield f"As for [`{first}`](#{first.replace(' ', '-')}), it also takes {', '.join(names)}."
    yield parser.epilog or ""
