"""The report's plots, as images inside the page."""

import base64
import io
import warnings
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from swrouter_trainer.report import Report

_COLOURS = {"router": "#0b62c4", "single": "#6b7280", "baseline": "#b45309", "ablation": "#7c3aed", "oracle": "#047857"}
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plots(report: Report) -> dict[str, str]:
    """Data URIs, by the title of the table that each plot goes with."""
    # Matplotlib warns of glyphs that its own font lacks, though it does not draw them.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
        figures = {"Methods": _intervals(report.methods)}
        if len(report.windows) > 1:
            figures["Windows"] = _intervals(report.windows)
        if report.cost_curve:
            figures["Cost and quality"] = _curve(report)
        return {title: _as_uri(figure) for title, figure in figures.items()}


def _intervals(lines: list[dict[str, Any]]) -> Figure:
    figure = Figure((9, 0.8 + 0.26 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for position, line in enumerate(lines):
        mean, low, high = (100 * value for value in line["score"])
        colour = _COLOURS[line.get("kind", "router")]
        axes.plot([low, high], [position] * 2, color=colour)
        axes.plot(mean, position, "o", color=colour)
    axes.axvline(100 * lines[0]["score"].mean, color=_COLOURS["router"], linewidth=0.6, linestyle=":")
    axes.set_yticks(range(len(lines)), [_label(line["name"]) for line in lines])
    axes.set(xlabel="Evaluation accuracy, with its 95% interval", ylim=(len(lines) - 0.5, -0.5))
    return figure


def _curve(report: Report) -> Figure:
    figure = Figure((9, 4.5), layout="constrained")
    axes = figure.subplots()
    points = [(point["cost"], 100 * point["score"]) for point in report.curve]
    axes.plot(*zip(*points, strict=True), ".-", color=_COLOURS["router"], label="SWRouter, by cost_weight")
    costs = [cost for cost, _ in points]
    labelled = float("inf")
    for point, place in zip(report.curve, points, strict=True):
        if abs(labelled - place[0]) > (max(costs) - min(costs)) / 20:
            axes.annotate(f"{point['cost_weight']:g}", place, (0, 6), textcoords="offset points", ha="center")
            labelled = place[0]
    singles = [method for method in report.methods if method["kind"] == "single" and method["cost"] is not None]
    for index, method in enumerate(singles):
        axes.plot(method["cost"], 100 * method["score"].mean, "s^Dv"[index % 4], label=_label(method["name"]))
    axes.set(xlabel="Dollars a call", ylabel="Evaluation accuracy")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _label(name: str) -> str:
    return "".join(filter(str.isprintable, name))[:50]


def _as_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
