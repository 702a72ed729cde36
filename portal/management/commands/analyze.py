import json
from argparse import ArgumentParser
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.core.management import CommandError

from portal.management import base, reading
from portal.reports.history import report_page
from scheduler.history import summary
from scheduler.history.analysis import Analysis, analyze
from scheduler.history.comparison import Comparison, compare
from scheduler.history.proposal import propose, write_proposal
from scheduler.history.read import read_history
from scheduler.history.records import History
from scheduler.imports.read import read_lab
from scheduler.tables import Source

MOST_JOBS_COMPARED = 30_000
MOST_ROWS_PRINTED = 20


class Command(base.Command):
    help = "Describe a job history (a sacct export, or a table of jobs), and see what fairhour would have done with it."
    needs_installation = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument("--json", action="store_true", help="print JSON, and not text")
        parser.add_argument("--report", type=Path, metavar="FILE.html", help="write a page with charts")
        parser.add_argument("--workload", type=Path, metavar="DIR", help="write a workload for simulate, and replay it")
        parser.add_argument(
            "--lab",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="replay on the nodes or budgets in this file, of any kind that import_lab takes; may be repeated",
        )
        reading.add_reading_options(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        if options["report"] and options["report"].resolve() == options["file"].resolve():
            raise CommandError("the report would overwrite the history: give it another name")
        history = read_history(options["file"], reading.reading_options(options))
        analysis, zone = analyze(history), options["zone"]
        try:
            comparison = self._compare(history, options) if options["workload"] or options["lab"] else None
            if options["report"]:
                options["report"].write_text(report_page(analysis, comparison, zone), "utf-8")
        except OSError as error:
            raise CommandError(f"cannot write {error.filename}: {error.strerror}") from error
        if options["json"]:
            self.stdout.write(json.dumps(_as_json(analysis, comparison), indent=2))
            return
        self._print(summary.headline(analysis, zone) + analysis.notes)
        for section in summary.sections(analysis) + (summary.comparison_sections(comparison) if comparison else []):
            self._print(["", section.title, *_aligned(section)])
        if comparison:
            self._print(["", "Assumptions", *(f"- {assumption}" for assumption in comparison.assumptions)])

    def _compare(self, history: History, options: dict[str, Any]) -> Comparison:
        proposal = propose(history, read_lab(map(Source, options["lab"])))
        if folder := options["workload"]:
            write_proposal(proposal, folder)
            self.stderr.write(f"Wrote a workload to {folder}. Replaying it...", str)
        return compare(history, proposal, MOST_JOBS_COMPARED)

    def _print(self, lines: list[str]) -> None:
        reading.print_lines(self.stdout, lines)


def _as_json(analysis: Analysis, comparison: Comparison | None) -> dict[str, Any]:
    totals = {
        f"gpu_seconds_by_{kind}": {group.name: group.gpu_seconds for group in groups if group.gpu_seconds}
        for kind, groups in (("account", analysis.accounts), ("user", analysis.users))
    }
    first = {"jobs": analysis.jobs, "gpu_seconds": analysis.gpu_seconds, **totals}
    return first | asdict(analysis) | {"comparison": comparison and asdict(comparison)}


def _aligned(section: summary.Section) -> list[str]:
    rows = [section.header, *section.rows[:MOST_ROWS_PRINTED]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
    more = len(section.rows) - MOST_ROWS_PRINTED
    return lines + [f"and {more:,} more, which --json and --report list"] * (more > 0)
