import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.encoders import load_encoder
from swrouter_sdk.errors import ConfigError
from swrouter_trainer.cli import app
from swrouter_trainer.window.cases import Splicer
from swrouter_trainer.window.dialogues import BUILT_IN, read_dialogues
from swrouter_trainer.window.fit import fit_window
from swrouter_trainer.window.metrics import Outcome, errors
from tests.support.chats import chat, trivia, user

LINE = {"turns": [{"user": "Name a fruit.", "assistant": "Mango."}, {"user": "Another?", "needed": [0]}]}
SAMPLE = read_dialogues(BUILT_IN)[::150]


def test_it_fits_weights_that_a_window_serves_and_the_same_ones_twice(tmp_path):
    sample = tmp_path / "sample.jsonl"
    sample.write_bytes(b"\n".join(line for path in BUILT_IN for line in path.read_bytes().splitlines()[::14]))
    for out in ("first", "second"):
        result = CliRunner().invoke(app, ["fit-window", str(sample), "--no-built-in", "--out", str(tmp_path / out)])
        assert result.exit_code == 0, result.output
    first, second = (tmp_path / out / "selector.safetensors" for out in ("first", "second"))
    assert first.read_bytes() == second.read_bytes()
    poem = chat("Write a poem about rain.", "Rain taps the glass, and the grey street shines.")
    kept = SimilarityWindow(weights=tmp_path / "first").select([*trivia(5), *poem, user("Make it longer.")]).kept
    assert 5 in kept
    assert len(kept) < 6


def test_too_few_dialogues_are_an_error():
    with pytest.raises(ConfigError, match="at least 100 dialogues"):
        fit_window(SAMPLE[:5], load_encoder())


def test_a_byte_order_mark_and_empty_lines_change_nothing(tmp_path):
    clean, saved = tmp_path / "clean.jsonl", tmp_path / "saved.jsonl"
    clean.write_text(json.dumps(LINE))
    saved.write_bytes(f"\r\n{json.dumps(LINE)}\r\n\r\n".encode("utf-8-sig"))
    assert read_dialogues([saved]) == read_dialogues([clean])


@pytest.mark.parametrize(
    ("line", "cause"),
    [("{", "Invalid JSON"), ('{"turns": []}', "turns"), ('{"turns": [{"user": "a", "needed": [0]}]}', "earlier turns")],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "bad.jsonl").write_text(f"{json.dumps(LINE)}\n{line}")
    with pytest.raises(ConfigError, match=f"line 2: .*{cause}"):
        read_dialogues([tmp_path / "bad.jsonl"])


@given(st.integers(0, 1000))
def test_splicing_keeps_every_needed_turn_labelled(seed):
    for case in Splicer(SAMPLE, lambda *_: True, seed).cases():
        needed = [case.history[index].turn for index in case.having("needed")]
        assert all(case.dialogue.turns[index] in needed for index in case.question.turn.needed or ())


def test_loss_and_confusion_against_values_worked_by_hand():
    outcomes = [Outcome({0, 2}, [0, 1], [2, 3]), Outcome({0}, [0], []), Outcome(set(), [], [0])]
    assert errors(outcomes) == (50, 25)
