"""The phases of a camera's adaptation. The phase decides what answers and what is uploaded."""

from enum import Enum, auto


class Phase(Enum):
    LOOKING = auto()
    """A condition has begun, and there is no verdict yet. What is remembered for it may answer."""
    ADAPTING = auto()
    HOLDING = auto()
    CHECKING = auto()
    """The adapted model may have collapsed, and the source answers until a check has told."""

    @property
    def serves_adaptations(self) -> bool:
        return self in (Phase.LOOKING, Phase.ADAPTING)

    @property
    def uploads(self) -> bool:
        return self is Phase.ADAPTING


class Event(Enum):
    SHIFT = auto()
    RESET = auto()
    ADAPT = auto()
    HOLD = auto()
    FAILURE = auto()
    """A background job failed."""
    SUSPICION = auto()
    """The answers look like a collapse."""
    CLEARED = auto()
    """They were not one."""


def after(phase: Phase, event: Event) -> Phase:
    match event:
        case Event.SHIFT | Event.RESET:
            return Phase.LOOKING
        case Event.HOLD | Event.FAILURE:
            return Phase.HOLDING
        case Event.SUSPICION:
            return Phase.CHECKING
        case Event.ADAPT:
            return phase if phase is Phase.CHECKING else Phase.ADAPTING
        case Event.CLEARED:
            return Phase.ADAPTING if phase is Phase.CHECKING else phase
