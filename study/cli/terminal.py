"""What a launch prints: a live display on a terminal, plain lines in a pipe or a log."""

import sys
import time
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from storage.urls import masked
from study.records.progress import Progress
from study.records.studies import LaunchedStudy
from study.views.words import show_best

PLAIN_SECONDS = 10


def console() -> Console:
    """One that prints users' text as it is."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def say(text: str) -> None:
    with suppress(BrokenPipeError):  # a closed pager must not end the training
        print(masked(text), flush=True)


def print_table(rows: list[list[str]]) -> None:
    """The first row is the header."""
    if rows:
        table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for title in rows[0]:
            table.add_column(Text(title), overflow="fold")
        for row in rows[1:]:
            table.add_row(*(Text(cell.replace(" ± ", "±")) for cell in row))
        console().print(table)


class ProgressDisplay:
    def __init__(self, targets: list[tuple[LaunchedStudy, int]]) -> None:
        self.targets = targets
        # No refresh thread: the launcher forks.
        self.live = Live(console=console(), auto_refresh=False, transient=True) if sys.stdout.isatty() else None
        self.began = self.printed = time.monotonic()
        self.at_first: float | None = None

    def __enter__(self) -> Self:
        if self.live:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.live.stop()

    def say(self, text: str) -> None:
        say(text)

    def show(self, progresses: list[Progress], activity: str) -> None:
        now, rows = time.monotonic(), [(*target, s) for target, s in zip(self.targets, progresses, strict=True)]
        left = sum(max(0, total - progress.done) for _, total, progress in rows)
        self.at_first = left if self.at_first is None else self.at_first
        if left >= self.at_first:  # start-up and compilation say nothing about the pace
            self.began, outlook = now, "starting"
        else:
            outlook = f"about {timedelta(seconds=round(left * (now - self.began) / (self.at_first - left)))} left"
        outlook = activity or outlook
        if self.live:
            grid = Table.grid(padding=(0, 2))
            for study, total, s in rows:
                grid.add_row(
                    Text(study.name.removeprefix(f"{study.short_name}-")),
                    ProgressBar(total, s.done, 20),
                    f"{s.finished}/{total}",
                    show_best(study.metric, s.best),
                )
            grid.add_row(outlook)
            self.live.update(grid, refresh=True)
        elif now - self.printed >= PLAIN_SECONDS:
            self.printed = now
            for study, total, s in (row for row in rows if row[2].finished < row[1]):
                say(f"{study.name}: {s.finished}/{total} trials, {show_best(study.metric, s.best)}; {outlook}")
