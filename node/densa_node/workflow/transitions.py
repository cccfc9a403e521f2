"""What can happen to a study, and the state that each event leads to. Any other move is refused."""

from enum import StrEnum

from densa.errors import DensaError
from densa_node.storage.rows import State


class Event(StrEnum):
    IMAGES_CHANGED = "images changed"
    """An image arrived, was corrected, rejected or excluded, or an identity was chosen."""
    REPROCESS = "reprocess"
    WITHDRAW = "withdraw"
    CATEGORY_FOUND = "category found"
    NOTHING_GRADABLE = "nothing gradable"
    IDENTITY_IN_DOUBT = "identity in doubt"
    NODE_FAILED = "node failed"
    REPORTS_OWED = "reports owed"
    REPORTS_DELIVERED = "reports delivered"
    NO_DESTINATION = "no destination"


WITH_CATEGORY = (State.ASSESSED, State.DELIVERING, State.DELIVERED)
_NOT_WITHDRAWN = tuple(state for state in State if state is not State.WITHDRAWN)
_RULES: tuple[tuple[tuple[State, ...], Event, State], ...] = (
    (_NOT_WITHDRAWN, Event.IMAGES_CHANGED, State.WAITING),
    ((State.WITHDRAWN,), Event.IMAGES_CHANGED, State.WITHDRAWN),  # only an admin takes it back
    (tuple(State), Event.REPROCESS, State.WAITING),
    (_NOT_WITHDRAWN, Event.WITHDRAW, State.WITHDRAWN),
    ((State.WAITING,), Event.CATEGORY_FOUND, State.ASSESSED),
    ((State.WAITING,), Event.NOTHING_GRADABLE, State.NOT_ASSESSED),
    ((State.WAITING,), Event.IDENTITY_IN_DOUBT, State.CONFLICT),
    ((State.WAITING,), Event.NODE_FAILED, State.FAILED),
    (WITH_CATEGORY, Event.REPORTS_OWED, State.DELIVERING),
    (WITH_CATEGORY, Event.REPORTS_DELIVERED, State.DELIVERED),
    (WITH_CATEGORY, Event.NO_DESTINATION, State.ASSESSED),
)
TRANSITIONS = {(state, event): to for states, event, to in _RULES for state in states}


def next_state(state: State, event: Event) -> State:
    if (state, event) not in TRANSITIONS:
        raise DensaError(f"'{event}' is not possible for a study that is {state.replace('_', ' ')}")
    return TRANSITIONS[state, event]
