"""The help is the command reference, so it must be complete."""

import argparse

import pytest

from fstlm.cli import build_parser


def with_subcommands(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from with_subcommands(command)


PARSERS = {parser.prog: parser for parser in with_subcommands(build_parser())}


@pytest.mark.parametrize("name", PARSERS)
def test_every_option_has_help_and_states_its_default(name):
    parser = PARSERS[name]
    assert parser.description.split()[0] in parser.format_help()
    for action in parser._actions:
        if not isinstance(action, argparse._SubParsersAction):
            assert action.help, action.dest
            if action.nargs != 0 and action.default not in (None, []):
                assert "(default: " in action.help, action.dest


def test_the_help_keeps_paragraphs_and_lists(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    shown = PARSERS["fstlm score"].format_help()
    assert "\n\nIt reads texts" in shown
    assert "\n- `text_id`, from 0.\n- `logprob_nats`" in shown
    assert "It reads texts" not in PARSERS["fstlm"].format_help()
