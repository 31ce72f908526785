"""Prints a table for a person at a terminal, or for grep in a pipe."""

from collections.abc import Iterable, Sequence

_UNLIMITED = 10_000


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str | int]], piped_width: int = _UNLIMITED
) -> None:
    """Cells are printed literally, and a column of integers is aligned to the right.

    A terminal's width wraps the cells. Elsewhere a row stays on one line, unless it exceeds `piped_width`.
    """
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(f"{cell:,}" if isinstance(cell, int) else cell for cell in row))
        for column, cell in zip(table.columns, row, strict=True):
            if isinstance(cell, int):
                column.justify = "right"
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = piped_width
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), sep="\n")
