"""The plots, which need matplotlib."""

from __future__ import annotations

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from report import TITLES, label, ratios
from rows import WORKLOADS, Row


def save(figure: Figure, file: Path) -> None:
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "xfer"}):
        figure.savefig(file, metadata={"Date": None})
    print(f"A plot is in {file}")


def plot_every_row(rows: list[Row], near: bool, title: str, file: Path) -> None:
    """A panel for each path and workload, with a bar for each row."""
    colours = {"bare": "#cccccc", "peer": "#777777", "xfer": "#0072b2"}
    groups = {path: [row for row in rows if row.path == path] for path in dict.fromkeys(r.path for r in rows)}
    figure = Figure(figsize=(16, 0.3 * len(rows) + len(groups) + 0.5), constrained_layout=True)
    figure.suptitle(title)
    heights = {"height_ratios": [len(group) for group in groups.values()]}
    panels = figure.subplots(len(groups), len(WORKLOADS), sharey="row", squeeze=False, gridspec_kw=heights)
    for line, (path, group) in zip(panels, groups.items()):
        line[0].set_ylabel(TITLES[path], weight="bold")
        line[0].invert_yaxis()
        for panel, (name, workload) in zip(line, WORKLOADS.items()):
            values = [row.medians(near).get(name, 0.0) for row in group]
            bars = panel.barh([label(row, near) for row in group], values, color=[colours[r.kind] for r in group])
            panel.bar_label(bars, [f"{value:.3g}" if value else "" for value in values], padding=2, fontsize=8)
            panel.set_title(f"{name}, {workload.unit}" + (" (less is better)" if name == "lat8" else ""), size=10)
            panel.margins(x=0.25)
    save(figure, file)


def plot_defaults(rows: list[Row], near: bool, title: str, file: Path) -> None:
    """A panel for each path, with the ratio to the best peer of each row that has the default settings."""
    plain = [row for row in rows if row.kind == "xfer" and not row.is_tuned]
    paths = list(dict.fromkeys(row.path for row in plain))
    colours = dict(zip((row.name for row in plain), ("#0072b2", "#009e73", "#e69f00", "#cc79a7")))
    figure = Figure(figsize=(9, 4.6), constrained_layout=True)
    figure.suptitle(f"xfer with default settings, against the best of UCX, libfabric and Open MPI\n{title}", size=10)
    panels = figure.subplots(1, len(paths), sharex=True, sharey=True, squeeze=False)[0]
    for panel, path in zip(panels, paths):
        group = [row for row in plain if row.path == path]
        height = min(0.85 / len(group), 0.5)
        for place, row in enumerate(group):
            found = ratios(row, rows, near)
            offset = (place - (len(group) - 1) / 2) * height
            places = [list(WORKLOADS).index(name) + offset for name in found]
            widths = [ratio - 1 for ratio in found.values()]
            bars = panel.barh(places, widths, height, left=1, color=colours[row.name], label=row.name)
            panel.bar_label(bars, [f"{ratio:.2f}" for ratio in found.values()], padding=2, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=TITLES[path], xscale="log", xlabel="times as fast")
        panel.legend(loc="center right", frameon=False, fontsize=9)
    ticks = [0.5, 1, 2, 4, 8, 16]
    panels[0].set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panels[0].set_yticks(range(len(WORKLOADS)), [workload.title for workload in WORKLOADS.values()])
    panels[0].set_xlim(0.45, 26)
    panels[0].minorticks_off()
    panels[0].invert_yaxis()
    save(figure, file)
