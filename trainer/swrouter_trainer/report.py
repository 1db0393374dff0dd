"""An evaluation's result, as tables, JSON and one self-contained page."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from swrouter_trainer.card import templates
from swrouter_trainer.metrics import Estimate
from swrouter_trainer.records import Source, replacing


class Table(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]


@dataclass(frozen=True)
class Report:
    """Scores run from 0 to 1 here and in the JSON, and from 0 to 100 in the tables."""

    rows: int
    conversations: int
    best_single: str
    """The best single model on the training rows, since nobody can choose on the test rows."""
    pays: bool
    construction: Estimate
    methods: list[dict[str, Any]]
    """The checkpoint first."""
    shares: dict[str, float]
    windows: list[dict[str, Any]]
    seconds: dict[str, float | None]
    cost_curve: list[dict[str, Any]]
    notes: list[str]

    @property
    def verdict(self) -> str:
        gain = self.methods[0]["gain"]
        finding = "beats" if self.pays else "is worse than" if gain.high < 0 else "does not clearly beat"
        return (
            f"Routing {finding} the best single model, {self.best_single}: {_interval(gain, '+.1f')} points on "
            f"{self.rows:,} unseen turns of {self.conversations:,} conversations."
        )

    def tables(self) -> list[Table]:
        """Figures in brackets are 95% intervals. A column with no values is left out."""
        methods = [
            [
                method["name"],
                _interval(method["score"]),
                _interval(method["performance"], ".2f", 1),
                _interval(method["gain"], "+.1f"),
                _number(method["cost"], ".3g"),
                _number(method["output_tokens"]),
            ]
            for method in self.methods
        ]
        tasks = list(self.methods[0]["by_task"])
        by_task = [
            [each["name"], *(_interval(each["by_task"][task]["score"]) for task in tasks)] for each in self.methods
        ]
        windows = [
            [
                window["name"],
                _interval(window["score"]),
                _interval(window["construction"]),
                _interval(window["performance"], ".2f", 1),
                _number(window["input_tokens"]),
                _number(window["output_tokens"]),
            ]
            for window in self.windows
        ]
        timed = {part: seconds for part, seconds in self.seconds.items() if seconds is not None}
        times = [
            [part, f"{1000 * seconds:,.2f}", f"{seconds / sum(timed.values()):.2%}"] for part, seconds in timed.items()
        ]
        curve = [
            [f"{point['cost_weight']:g}", f"{100 * point['score']:.1f}", f"{point['cost']:.3g}"] for point in self.curve
        ]
        accuracy, performance = "Evaluation accuracy", "Router performance"
        tables = [
            Table("Methods", ["", accuracy, performance, "Over the best single", "Dollars", "Answer tokens"], methods),
            Table("Evaluation accuracy by task", ["", *tasks], by_task if len(tasks) > 1 else []),
            Table(
                "Windows",
                ["", accuracy, "Construction accuracy", performance, "Prompt tokens", "Answer tokens"],
                windows,
            ),
            Table("Traffic", ["", "Share"], [[name, f"{share:.1%}"] for name, share in self.shares.items() if share]),
            Table("Time a turn", ["", "Milliseconds", "Share"], times),
            Table("Cost and quality", ["cost_weight", accuracy, "Dollars a call"], curve),
        ]
        return [_without_empty_columns(table) for table in tables if table.lines]

    @property
    def curve(self) -> list[dict[str, Any]]:
        """The cost curve's distinct points, each at its lowest `cost_weight`."""
        return list({point["cost"]: point for point in reversed(self.cost_curve)}.values())[::-1]

    def save(self, folder: Source) -> Path:
        """Write report.json and report.html, and return the page's path."""
        from swrouter_trainer.plots import plots

        with replacing(Path(folder, "report.json")) as file:
            json.dump({"format": 1, "verdict": self.verdict, **_plain(vars(self))}, file, indent=2, ensure_ascii=False)
        page = Path(folder, "report.html")
        with replacing(page) as file:
            file.write(templates(html=True).get_template("report.html.jinja").render(report=self, plots=plots(self)))
        return page


def _interval(estimate: Estimate, form: str = ".1f", scale: int = 100) -> str:
    mean, low, high = (format(scale * value, form) for value in estimate)
    return f"{mean} [{low}, {high}]"


def _number(value: float | None, form: str = ",.0f") -> str:
    return "" if value is None else format(value, form)


def _without_empty_columns(table: Table) -> Table:
    used = [column for column in range(len(table.header)) if any(line[column] for line in table.lines)]
    header, *lines = ([line[column] for column in used] for line in (table.header, *table.lines))
    return Table(table.title, header, lines)


def _plain(value: Any) -> Any:
    if isinstance(value, Estimate):
        return value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
