"""The transition table, and that nothing writes a study's state past it."""

import ast
import re

import pytest

from densa.errors import DensaError
from densa_node.storage.rows import State
from densa_node.workflow.transitions import TRANSITIONS, Event, next_state
from support.peers import ROOT

pytestmark = pytest.mark.quick

OWNED = {
    *("state", "reason", "note", "due_at", "lease_id", "attempts", "chosen", "cited", "result"),
    *("category", "borderline", "issue", "seconds_to_result", "finished_at", "purged"),
}


def test_a_category_is_reached_only_from_waiting():
    for state in set(State) - {State.WAITING}:
        with pytest.raises(DensaError, match="is not possible"):
            next_state(state, Event.CATEGORY_FOUND)


def test_only_the_lifecycle_writes_a_studys_state():
    writers = {
        path.name
        for path in (ROOT / "node").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if node.attr in OWNED and ast.unparse(node.value).endswith("study")
    }
    assert writers == {"lifecycle.py"}


def test_the_architecture_pages_diagram_is_the_table():
    page = (ROOT / "docs/architecture.md").read_text()
    groups = {
        "finished": set(State) - {State.WAITING, State.WITHDRAWN},
        "with_category": {State.ASSESSED, State.DELIVERING, State.DELIVERED},
    }
    drawn = {
        (state, Event(event), State(to))
        for start, to, events in re.findall(r"(\w+) --> (\w+): (.*)", page)
        for state in groups.get(start) or [State(start)]
        for event in events.split(", ")
    }
    table = {(state, event, to) for (state, event), to in TRANSITIONS.items()}
    assert drawn <= table and {(s, e, to) for s, e, to in table if s != to} <= drawn
