"""Progress bars and tables, in which users' text stays text."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    Task,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from densa.protocol.retraining import Comparison

_bars: list[Progress] = []


class _Bar(Progress):
    def start(self) -> None:
        _bars.append(self)
        super().start()

    def stop(self) -> None:
        super().stop()
        _bars.remove(self)


def current_step() -> Task | None:
    """What the innermost progress bar shows, or would show on a terminal."""
    return next((task for bar in _bars[-1:] for task in bar.tasks[-1:]), None)


def progress_bar() -> Progress:
    """Drawn on standard error, and only on a terminal."""
    console = Console(stderr=True)
    return _Bar(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        speed_estimate_period=600,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable("" if cell is None else str(cell))) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)


def print_comparison(comparison: Comparison) -> None:
    print(f"\n{comparison.verdict}")
    names = f"Before: {comparison.active.name}", f"After: {comparison.candidate.name}"
    print_table(["", *names], comparison.side_by_side())


def _printable(cell: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in cell)
