"""What an upgrade reads from the event history of the execution that it replaces, as plain data."""

from dataclasses import dataclass, field
from typing import Any

REPLACES_MEMO = "replaces"
"""The memo key under which an upgrade names the execution that it replaced."""


@dataclass
class RecordedActivity:
    name: str
    summary: str
    task_time: float
    """When the workflow task that scheduled it started, in seconds since the epoch."""
    arguments: list[Any]
    result: Any = None
    """None unless it completed."""


@dataclass
class RecordedSignal:
    name: str
    arguments: list[str]


@dataclass
class History:
    arguments: list[Any] = field(default_factory=list)
    """The execution's input."""
    activities: list[RecordedActivity] = field(default_factory=list)
    pending_signals: list[RecordedSignal] = field(default_factory=list)
    """Signals that arrived after the journal's latest update."""

    def get_results(self, *names: str) -> list[Any]:
        """Return the results of the completed activities with one of `names`, oldest first."""
        return [activity.result for activity in self.activities if activity.name in names and activity.result]
