import base64
import json
import re

import numpy as np
import pytest

from swrouter_sdk.window import WindowSettings
from swrouter_trainer import DataError, Row, evaluate, fit, metrics
from swrouter_trainer.examples import Examples, held_out
from tests.support.chats import chat, user
from tests.trainer.data import WINDOW, noisy, scored

COSTS = {"coder": 0.001, "cook": 0.002, "guide": 0.004}


def method(report, name):
    return next(each for each in report.methods if each["name"] == name)


def examples(*rows):
    made = [Row(messages=[user("Hi")], conversation_id=group, task=task, scores=scores) for group, task, scores in rows]
    return Examples.of(made, WINDOW, ["a", "b"])


def test_the_report_sets_the_router_beside_every_baseline(experts):
    rows = scored(costs=COSTS, seconds=dict.fromkeys(COSTS, 2), output_tokens=dict.fromkeys(COSTS, 50))
    current = scored(lambda model, expert: 0.1 * (model == expert), window=WindowSettings(policy="current"))
    report = evaluate(rows, checkpoint=experts.folder, variants={"current": current}, window=WINDOW)
    assert report.rows == sum(held_out(row, 0.2, 0) for row in rows)
    assert {each["name"] for each in report.methods} == {
        *("SWRouter", *COSTS, "Random", "kNN", "ZOOTER", "Whole-conversation router", "Oracle"),
        *("Without the sample-LLM loss", "Without the sample-sample loss"),
    }
    assert (report.pays, method(report, "SWRouter")["score"].mean) == (True, pytest.approx(1))
    assert method(report, "cook")["by_task"]["cook"]["score"].mean == pytest.approx(1)
    assert method(report, "Random")["performance"].mean == pytest.approx(1)
    # A worse window lowers both accuracies, and leaves the router's performance as it was.
    figures = [[window[key].mean for key in ("score", "construction", "performance")] for window in report.windows]
    assert figures == [pytest.approx([1, 1 / 3, 3]), pytest.approx([0.1, 0.1 / 3, 3])]
    assert report.seconds["generation"] == pytest.approx(2)
    assert [report.cost_curve[end]["cost"] for end in (0, -1)] == pytest.approx([0.007 / 3, 0.001])


def test_no_gain_is_reported_as_none_and_names_stay_text(tmp_path):
    name = "<script>alert(1)</script> $x^$ [red]"
    rows = [
        row.model_copy(update={"task": f"<b>{row.task}", "costs": {name: 2, "b": 1}})
        for row in noisy({name: 0.8, "b": 0.4})
    ]
    report = evaluate(rows, checkpoint=fit(rows, out=tmp_path, window=WINDOW, noise=1).folder, window=WINDOW)
    assert not report.pays
    assert "does not clearly beat" in report.verdict
    page = report.save(tmp_path).read_text()
    images = [base64.b64decode(data).decode() for data in re.findall(r'src="data:image/svg\+xml;base64,([^"]+)', page)]
    assert len(images) == page.count("src=") == 2
    assert all("&lt;script&gt;" in text and "<script" not in text for text in (page, *images))
    assert "&lt;b&gt;cook" in page
    assert "<script>" not in (tmp_path / "README.md").read_text()
    assert json.loads((tmp_path / "report.json").read_text())["methods"][0]["gain"] == {"mean": 0, "low": 0, "high": 0}


def test_training_rows_are_never_scored(experts):
    rows = scored()
    trained_on = [row for row in rows if not held_out(row, 0.2, 0)]
    for options in ({}, {"train": rows}):
        with pytest.raises(DataError, match="rows that it was not"):
            evaluate(trained_on, checkpoint=experts.folder, **options)


def test_scores_made_with_one_window_do_not_stand_in_for_another(tmp_path):
    window = WindowSettings(policy="current")
    rows = [
        row.model_copy(update={"messages": [*chat(f"Hi {at}", "Hello"), *row.messages]})
        for at, row in enumerate(scored(window=window))
    ]
    report = evaluate(rows, checkpoint=fit(rows, out=tmp_path, noise=1).folder)
    assert "Whole-conversation router" not in [each["name"] for each in report.methods]
    assert any("--variant full" in note for note in report.notes)
    with pytest.raises(DataError, match="another window"):
        evaluate(scored(window=WindowSettings(policy="full")), checkpoint=tmp_path)


def test_each_task_counts_equally_and_whole_conversations_are_resampled():
    table = examples(*[(1, "x", {"a": 1})] * 50, *[(2, "x", {"a": 0})] * 50, (3, "y", {"a": 1}))
    draws = metrics.bootstrap(table.scores[:, :1], table)[:, 0]
    assert metrics.Estimate.of(draws) == pytest.approx((0.75, 0, 1))


def test_a_model_scored_only_on_easy_rows_is_not_called_the_best():
    table = examples((1, "x", {"a": 0.9, "b": 0.8}), (2, "x", {"a": 0.1}))
    assert metrics.standing(table).argmax() == 0
    assert metrics.choose(np.array([0, 1]), table).tolist() == [1, 0]
