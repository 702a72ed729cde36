"""What a set of files says about a lab. What they do not mention, an import leaves as it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import ROUND_DOWN, Decimal
from typing import Any, NamedTuple

from budgets.errors import Invalid
from scheduler.history.records import History
from scheduler.tables import FileError

DEEPEST_TREE = 32
MOST_ENTRIES = 50_000
FINEST_SHARE = Decimal("0.0001")
# Jobs charge a leaf, so those who use a branch directly get a project of this name under it.
DIRECT_PROJECT = "general"


class Origin(NamedTuple):
    file: str
    line: int | None

    def error(self, cause: str) -> FileError:
        return FileError(self.file, cause, self.line)

    @contextmanager
    def blamed(self, subject: str = "") -> Iterator[None]:
        """Gives a refusal the place in the file that led to it."""
        try:
            yield
        except FileError:
            raise
        except (Invalid, ValueError) as error:
            raise self.error(f"{subject}: {error}" if subject else str(error)) from error


@dataclass
class Entry:
    origin: Origin
    values: dict[str, Any]


@dataclass
class Lab:
    budgets: dict[str, Entry] = field(default_factory=dict)  # By path: share, and the budget's own fields.
    users: dict[str, Entry] = field(default_factory=dict)  # By username: the user's own fields.
    roles: dict[tuple[str, str], Entry] = field(default_factory=dict)  # By path and username: role.
    nodes: dict[str, Entry] = field(default_factory=dict)  # By name: gpus, gpu_model, cpus, memory_mb, labels.
    places: dict[str, Entry] = field(default_factory=dict)  # By node name: labels that say where it stands.
    histories: list[History] = field(default_factory=list)
    unmapped: dict[str, list[str]] = field(default_factory=dict)  # A setting with no counterpart, and what had it.
    notes: list[str] = field(default_factory=list)

    def add_budget(self, path: str, origin: Origin, **values: Any) -> None:
        names = path.split("/")
        if len(names) > DEEPEST_TREE:
            raise origin.error(f"the tree is over the limit of {DEEPEST_TREE} levels")
        for depth in range(1, len(names)):
            put(self.budgets, "/".join(names[:depth]), origin)
        put(self.budgets, path, origin, **values)

    def leave_out(self, setting: str, owner: str = "") -> None:
        self.unmapped.setdefault(setting, []).extend([owner] if owner else [])

    def settings_left_out(self) -> list[str]:
        return [f"{setting} ({some(owners)})" if owners else setting for setting, owners in self.unmapped.items()]


def put(entries: dict[Any, Entry], name: Any, origin: Origin, **values: Any) -> None:
    """A later file overrides an earlier one, but no file may contradict itself."""
    entry = entries.setdefault(name, Entry(origin, {}))
    if len(entries) > MOST_ENTRIES:
        raise origin.error(f"over the limit of {MOST_ENTRIES:,} budgets, users, roles or nodes in one import")
    for setting, value in values.items():
        if value is None:
            continue
        earlier = entry.values.get(setting, value)
        if isinstance(value, dict):
            value = earlier | value
        elif earlier != value and entry.origin.file == origin.file:
            subject = name if isinstance(name, str) else " and ".join(name)
            raise origin.error(f"{subject} is listed twice, with {setting} {earlier} and {value}: keep one")
        entry.values[setting], entry.origin = value, origin


def percents(weights: Mapping[str, int]) -> dict[str, Decimal]:
    """Shares in proportion to `weights` that add up to exactly 100. No weight above zero is rounded away."""
    if not (total := sum(weights.values())):
        return dict.fromkeys(weights, Decimal(0))
    shares = {
        name: max(FINEST_SHARE * bool(weight), (Decimal(100 * weight) / total).quantize(FINEST_SHARE, ROUND_DOWN))
        for name, weight in weights.items()
    }
    shares[max(shares, key=shares.__getitem__)] += 100 - sum(shares.values())
    return shares


def some(names: list[str], most: int = 8) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
