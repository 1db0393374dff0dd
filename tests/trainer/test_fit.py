import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.window import WindowSettings
from swrouter_trainer import DataError, Row, add_models, fit
from swrouter_trainer.card import verdict
from swrouter_trainer.examples import Examples, held_out
from tests.support.chats import chat, user
from tests.trainer.data import SUBJECTS, UNSEEN, WINDOW, noisy, router_for, routes, scored

EXPERTS = {name: name for name in SUBJECTS}
GAPS = random.Random(0)


@pytest.fixture
def fitted(tmp_path):
    return lambda rows, name="out", **settings: fit(
        rows, out=tmp_path / name, window=WINDOW, **{"noise": 1, **settings}
    )


def test_each_subject_goes_to_its_expert(experts):
    assert routes(router_for(experts)) == EXPERTS
    assert verdict(experts.manifest).startswith("Routing beats")


def test_scores_are_predicted_quality(fitted):
    router = router_for(fitted(scored(lambda model, expert: 0.8 if model == expert else 0.3), steps=150))
    scores = router.route([user("How do I boil pasta for dinner?")]).scores
    assert scores == pytest.approx({"coder": 0.3, "cook": 0.8, "guide": 0.3}, abs=0.08)


@pytest.mark.parametrize(
    "score",
    [
        pytest.param(lambda model, expert: 0.7 + 0.05 * (model == expert), id="a narrow band"),
        pytest.param(lambda model, expert: 10 if model == expert else 6, id="6 to 10"),
        pytest.param(lambda model, expert: None if GAPS.random() < 0.25 else model == expert, id="gaps"),
    ],
)
def test_awkward_scores_still_teach(fitted, score):
    assert routes(router_for(fitted(scored(score)))) == EXPERTS


def test_ties_on_most_rows_do_not_drown_the_rest(fitted):
    rows = scored(lambda model, expert: float(expert != "cook" or model == "guide"))
    assert routes(router_for(fitted(rows)))["cook"] == "guide"


@pytest.mark.parametrize("settings", [{"loss": "kl"}, {"sample_llm_weight": 0}, {"sample_sample_weight": 0}])
def test_each_loss_can_be_changed(fitted, settings):
    changed, plain = fitted(scored(), **settings), fitted(scored(), "plain")
    assert routes(router_for(changed)) == EXPERTS
    assert changed.manifest.weights != plain.manifest.weights


def test_two_models_and_fewer_rows_than_clusters(fitted):
    checkpoint = fitted(scored(models=["coder", "cook"])[38:42], holdout=0)
    assert checkpoint.manifest.preferred in ("coder", "cook")
    assert np.isfinite(list(router_for(checkpoint).route([user("Hi")]).scores.values())).all()


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (scored(lambda model, expert: 0.7), "nothing to learn"),
        (scored(models=["coder"]), "needs 2 models"),
        (scored(conversation_id="one"), "at least 2 conversations"),
        (scored(window=WindowSettings(policy="current")), "another window"),
        (scored(window=WindowSettings(policy="current")) + scored(window=WindowSettings()), "different windows"),
    ],
)
def test_rows_that_cannot_teach_say_why(fitted, rows, cause):
    with pytest.raises(DataError, match=cause):
        fitted(rows, holdout=0)


def test_settings_are_checked(fitted):
    with pytest.raises(ConfigError, match="Did you mean 'steps'"):
        fitted(scored(), step=3)
    with pytest.raises(ConfigError, match="apply to recipe 'paper'"):
        fitted(scored(), encoder="x")


def test_the_same_seed_gives_the_same_router_in_any_pool_order(fitted):
    first, second = fitted(scored()), fitted(scored(models=list(SUBJECTS)[::-1]), "again")
    assert first.manifest == second.manifest != fitted(scored(), "other", seed=1).manifest
    question = [user("Is it going to rain?")]
    backwards = router_for(second, list(SUBJECTS)[::-1])
    assert router_for(first).route(question).scores == pytest.approx(backwards.route(question).scores)


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1), st.integers(0, 99))
def test_a_conversation_is_never_on_both_sides(turns, seed):
    def row(number, named, turn):
        messages = chat(f"Opening {number}", "Reply", f"Turn {turn % 3}")[: 3 if turn else 1]
        return Row(conversation_id=number if number % 2 else None, messages=messages, scores={"a": named})

    numbers = np.array([0, 1, *(number for number, _ in turns)])
    rows = [row(0, 0, 0), row(1, 0, 0), *(row(*each, turn) for turn, each in enumerate(turns))]
    held = np.array([held_out(each, 0.5, seed) for each in rows])
    for side in [held, *Examples.of(rows, WINDOW, ["a"]).folds(5, seed)]:
        assert not set(numbers[side]) & set(numbers[~side])


def test_when_routing_does_not_pay_the_best_model_takes_quality_first_traffic(fitted):
    checkpoint = fitted(noisy({"cheap": 0.6, "dear": 0.8, "poor": 0.3}))
    assert checkpoint.manifest.preferred == "dear"
    assert "did not clearly beat" in (checkpoint.folder / "README.md").read_text()
    prices = {"cheap": {"input_price": 1}, "dear": {"input_price": 50}, "poor": {"input_price": 1}}
    router = router_for(checkpoint, **prices)
    assert {router.route(row.messages).model for row in scored()} == {"dear"}
    assert "did not beat one model" in router.route([user("Hi")]).reason
    assert set(routes(router, cost_weight=1).values()) == {"cheap"}
    assert set(routes(router_for(checkpoint, ["poor", "cheap"])).values()) == {"cheap"}


def test_prices_in_the_pool_win_over_costs_seen_in_training(experts):
    assert set(routes(router_for(experts), cost_weight=50).values()) == {"coder"}
    assert set(routes(router_for(experts, guide={"input_price": 0}), cost_weight=50).values()) == {"guide"}


def test_the_cost_of_a_long_answer_is_predicted(fitted):
    rows = scored(lambda model, expert: 0.5 + 0.3 * (model == "dear"), ["cheap", "dear"])
    rows = [
        row.model_copy(update={"output_tokens": {"cheap": 10, "dear": 900 if row.task == "coder" else 10}})
        for row in rows
    ]
    router = router_for(fitted(rows), cheap={"output_price": 1}, dear={"output_price": 10})
    assert routes(router, cost_weight=0.5) == {"coder": "cheap", "cook": "dear", "guide": "dear"}


def test_a_model_is_added_without_redoing_the_others(fitted, tmp_path):
    old = fitted(scored(lambda model, expert: 0.2 + 0.6 * (model == expert), ["coder", "cook"]))
    question = [user(UNSEEN["cook"])]
    before = router_for(old).route(question).scores
    new = add_models(scored(models=["guide"]), checkpoint=old.folder, out=old.folder)
    assert routes(router_for(new)) == EXPERTS
    assert router_for(new, ["coder", "cook"]).route(question).scores == before
    with pytest.raises(DataError, match="no model that the checkpoint lacks"):
        add_models(scored(), checkpoint=new.folder, out=tmp_path / "again")


def test_a_better_model_takes_over_as_the_preferred_one(fitted, tmp_path):
    old = fitted(noisy({"fair": 0.6, "poor": 0.3}))
    new = add_models(noisy({"great": 0.95}, seed=1), checkpoint=old.folder, out=tmp_path / "new")
    assert (old.manifest.preferred, new.manifest.preferred) == ("fair", "great")


def test_serving_uses_the_window_of_the_rows(tmp_path):
    window = SimilarityWindow(policy="adjacent", threshold=0.4, top_k=1)
    checkpoint = fit(scored(window=window.settings)[::4], out=tmp_path, noise=1)
    assert router_for(checkpoint).window.settings == window.settings
    assert json.loads((tmp_path / "router.json").read_text())["window"]["threshold"] == 0.4
