"""One node's findings. They are kept on disk, so that a restart neither loses one nor gives it a second id."""

import logging
import threading
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from executors.gpus import Fault
from executors.gpus.stored import load, save
from executors.health.kernel_log import Position
from executors.protocol import Finding

logger = logging.getLogger(__name__)

EVENT_LIMIT = 200


class Stored(msgspec.Struct):
    conditions: dict[str, dict[str, Finding]] = {}  # By the source that sees them, then by code and subject.
    events: dict[str, Finding] = {}  # A storm of one code from one GPU counts once until it has been reported.
    position: Position | None = None
    version: int = 1


class Findings:
    def __init__(self, file: Path, sources: Collection[str]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._stored = load(file, Stored) or Stored()
        self._stored.conditions = {name: found for name, found in self._stored.conditions.items() if name in sources}

    @property
    def position(self) -> Position | None:
        return self._stored.position

    def conditions(self) -> list[Finding]:
        return [finding for found in self._stored.conditions.values() for finding in found.values()]

    def all(self) -> list[Finding]:
        return [*self._stored.events.values(), *self.conditions()]

    def hold(self, source: str, faults: Iterable[Fault]) -> bool:
        """Replace the conditions that `source` sees. True if one began or ended."""
        with self._lock:
            before = self._stored.conditions.get(source, {})
            now = {_key(fault): _finding(fault, before.get(_key(fault))) for fault in faults}
            return self._update(conditions=self._stored.conditions | {source: now}) and now.keys() != before.keys()

    def note(self, faults: Iterable[Fault], position: Position | None) -> bool:
        """Add events, in the same write that moves past their lines. True if one is new."""
        with self._lock:
            before = self._stored.events
            events = dict(before)
            for fault in faults:
                if len(events) < EVENT_LIMIT:
                    events.setdefault(_key(fault), _finding(fault))
            self._update(events=events, position=position)
            return events != before

    def retire(self, carried: Iterable[Finding]) -> None:
        ids = {finding.id for finding in carried}
        with self._lock:
            self._update(events={key: event for key, event in self._stored.events.items() if event.id not in ids})

    def _update(self, **changes: object) -> bool:
        """Swaps in a new value, so that readers need no lock and never wait for the disk."""
        before, self._stored = self._stored, msgspec.structs.replace(self._stored, **changes)
        if self._stored == before:
            return False
        try:
            save(self._file, self._stored)
        except OSError as error:  # A full disk must still be reported.
            logger.warning("Cannot save the health findings: %s", error)
        return True


def _key(fault: Fault) -> str:
    return f"{fault.code} {fault.subject}"


def _finding(fault: Fault, earlier: Finding | None = None) -> Finding:
    return Finding(id=earlier.id if earlier else uuid.uuid4().hex, code=fault.code, detail=fault.detail)
