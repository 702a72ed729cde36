"""How far a replay has come, for someone who is watching a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def progress_bar(name: str, jobs: int) -> Iterator[Callable[[int, int], None] | None]:
    """Yields what `replay` takes as `progress`."""
    if not sys.stderr.isatty():
        yield None
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, "jobs", console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(name, total=jobs)
        yield lambda _, ended: bar.update(task, completed=ended)
