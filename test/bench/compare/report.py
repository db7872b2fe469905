"""The table of figures."""

from __future__ import annotations

from rows import WORKLOADS, Figures, Row

TITLES = {"shm": "same host", "tcp": "TCP"}


def ratios(row: Row, rows: list[Row], near: bool) -> Figures:
    """How many times as fast as the best peer on its path, where both have a figure."""
    peers = [other.medians(near) for other in rows if other.kind == "peer" and other.path == row.path]
    found = {}
    for name, figure in row.medians(near).items():
        if theirs := [figures[name] for figures in peers if name in figures]:
            found[name] = min(theirs) / figure if name == "lat8" else figure / max(theirs)
    return found


def label(row: Row, near: bool) -> str:
    return row.name if row.ran_in(near) else f"{row.name} *"


def table(rows: list[Row], near: bool) -> str:
    lines, short = [], []

    def line(title: str, cells: list[str]) -> None:
        lines.append(f"{title:32}" + "".join(f"{cell:>13}" for cell in cells))

    for path in dict.fromkeys(row.path for row in rows):
        lines.append("")
        line(TITLES[path], [f"{name} {workload.unit}" for name, workload in WORKLOADS.items()])
        for row in (row for row in rows if row.path == path):
            figures = row.medians(near)
            line(label(row, near), [f"{figures[name]:.3f}" if name in figures else "-" for name in WORKLOADS])
            if row.kind != "xfer":
                continue
            found, cells = ratios(row, rows, near), []
            for name, bar in zip(WORKLOADS, row.bars):
                cells.append(f"{found[name]:.2f}" if name in found else "-")
                if name in found and found[name] < bar:
                    cells[-1] += f"<{bar:g}"
                    short.append(f"{row.name} {name} {cells[-1]}")
            line("  times the best peer", cells)
    if short:
        lines += ["", f"{len(short)} short of the bar: " + "; ".join(short)]
    if not all(row.ran_in(near) for row in rows):
        lines += ["", "* had no run in this placement: run again before trusting it"]
    return "\n".join(lines)
