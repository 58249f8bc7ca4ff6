"""Progress of long operations on standard error: a bar in a terminal, one line in a notebook, a few lines in a log."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from time import monotonic

type ProgressCallback = Callable[[int], None]  # receives the number of newly completed units
# Opens a display, given the total (None if it is unknown), a description and the name of the unit.
type ProgressDisplay = Callable[[int | None, str, str], AbstractContextManager[ProgressCallback]]

_LOG_INTERVAL_SECONDS, _NOTEBOOK_INTERVAL_SECONDS = 30, 1
_BAR_WIDTH = 24


def ignore_progress(count: int) -> None:
    """A ProgressCallback that does nothing."""


def hide_progress(total: int | None, description: str, unit: str) -> AbstractContextManager[ProgressCallback]:
    """A ProgressDisplay that shows nothing."""
    return nullcontext(ignore_progress)


def show_interactive_progress(
    total: int | None, description: str, unit: str, completed: int = 0
) -> AbstractContextManager[ProgressCallback]:
    """The ProgressDisplay of library calls. It is silent except on the main thread of a terminal or notebook."""
    is_interactive = _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    is_shown = is_interactive and threading.current_thread() is threading.main_thread()
    return show_progress(total, description, unit, completed) if is_shown else nullcontext(ignore_progress)


@contextmanager
def show_progress(total: int | None, description: str, unit: str, completed: int = 0) -> Iterator[ProgressCallback]:
    """Show the count, the rate and the remaining time. `completed` units of an earlier run are not part of the rate."""
    from rich.progress import BarColumn, Progress, TextColumn  # slow to import

    from bothways import terminal

    console, is_notebook = terminal.create_stderr_console(), _is_notebook()
    has_bar = sys.stderr.isatty() and not console.is_dumb_terminal and not is_notebook
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=_BAR_WIDTH),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,  # Rich would otherwise send standard output to this console
    )
    description = terminal.escape_controls(description)
    task = bar.add_task(description, total=total, completed=completed, status=_format_status(completed, total, unit, 0))
    start_time = last_line_time = monotonic()
    initial_count, line_length = completed, 0

    def advance(count: int) -> None:
        nonlocal completed, last_line_time, line_length
        completed, now = completed + count, monotonic()
        rate = (completed - initial_count) / (now - start_time) if now > start_time else 0
        status = _format_status(completed, total, unit, rate)
        bar.update(task, completed=completed, status=status)
        if has_bar or now - last_line_time < (_NOTEBOOK_INTERVAL_SECONDS if is_notebook else _LOG_INTERVAL_SECONDS):
            return
        last_line_time = now
        if is_notebook:  # Rich would need ipywidgets here
            filled = "━" * (_BAR_WIDTH * completed // total) if total else ""
            line = f"{description} {filled.ljust(_BAR_WIDTH, '┈')} {status}".ljust(line_length)
            line_length = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)
        else:
            console.print(f"{description}: {status}", soft_wrap=True)

    with bar if has_bar else nullcontext():
        yield advance
    if line_length:
        print(f"\r{'':{line_length}}\r", end="", file=sys.stderr, flush=True)


def _is_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _format_status(completed: int, total: int | None, unit: str, rate: float) -> str:
    count = f"{completed:,} {unit}" if total is None else f"{completed:,}/{total:,} {unit}"
    if rate <= 0:
        return count
    rate_text = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
    remaining = "" if total is None else f", {timedelta(seconds=round(max(total - completed, 0) / rate))} left"
    return f"{count}, {rate_text}/s{remaining}"
