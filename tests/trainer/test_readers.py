import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swrouter_trainer import DataError, read_rows, write_rows
from swrouter_trainer.logs import Skipped, _chat, _Unusable, read_chats
from swrouter_trainer.records import Record
from tests.support.chats import assistant, chat, system, tool, user
from tests.support.scripted import tool_call
from tests.trainer.data import scored, write_lines

CHAT = chat("Q1", "A1", "Q2", "A2")
FORMATS = {
    "openai": {"messages": CHAT},
    "bare list": CHAT,
    "sharegpt": {
        "conversations": [
            {"from": who, "value": m["content"]} for who, m in zip(["human", "gpt"] * 2, CHAT, strict=True)
        ]
    },
    "mt-bench": {"question_id": 81, "turns": ["Q1", "Q2"], "reference": ["A1", "A2"]},
    "mt-bench-101": {"id": 1, "history": [{"user": "Q1", "bot": "A1"}, {"user": "Q2", "bot": "A2"}]},
}


def read(path):
    skipped = Skipped()
    return [turn for each in read_chats([path], skipped) for turn in each.turns(skipped)], skipped


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_turns(tmp_path, name, suffix):
    path, record = tmp_path / f"logs{suffix}", FORMATS[name]
    if suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([FORMATS["openai"] if record is CHAT else record]), path)
    else:
        path.write_text(json.dumps([record], indent=1) if suffix == ".json" else json.dumps(record))
    turns, skipped = read(path)
    assert [(turn.messages, turn.reference) for turn in turns] == [(CHAT[:1], "A1"), (CHAT[:3], "A2")]
    assert turns[0].conversation_id == turns[1].conversation_id
    assert not skipped.counts


def test_untidy_sharegpt_keeps_every_usable_turn_and_counts_the_rest(tmp_path):
    def row(*pairs, **fields):
        return {"conversations": [{"from": who, "value": text} for who, text in pairs], **fields}

    rows = [
        row(("gpt", "Hello!"), ("human", "a"), ("bing", "A")),
        row(("system", "Be brief."), ("human", "b"), ("chatgpt", "B")),
        row(("Human", "c"), ("gpt", None), system="Be kind."),
        row(("human", None), ("gpt", "?"), ("human", "d"), ("gpt", "D")),
        row(("human", "e"), ("gpt", "E"), ("narrator", "x"), ("human", "lost")),
        row(),
        row(("gpt", "alone")),
        {"conversations": None},
        None,
    ]
    path = write_lines(tmp_path / "logs.jsonl", rows)
    path.write_text(path.read_text() + '{"conversations": [{"fr')
    turns, skipped = read(path)
    assert [(turn.messages[-1]["content"], turn.reference) for turn in turns] == list(
        zip("abcde", ["A", "B", None, "D", "E"], strict=True)
    )
    assert [turn.messages[0] for turn in turns[:3]] == [assistant("Hello!"), system("Be brief."), system("Be kind.")]
    assert skipped.counts.total() == 7
    assert f"1 × a row is not one whole JSON value (first: {path}, line 10)" in skipped.lines()


def test_tool_turns_stay_in_the_history(tmp_path):
    messages = [user("Time?"), assistant(None, tool_calls=[tool_call("now", {})]), tool("call_1", "9"), *CHAT[1:]]
    turns, _ = read(write_lines(tmp_path / "logs.jsonl", [{"messages": messages}]))
    assert turns[1].messages == messages[:-1]


def test_a_scored_row_is_one_turn(tmp_path):
    row = {"messages": CHAT[:3], "scores": {"a": 1}, "reference": "A2", "conversation_id": 0, "task": "t"}
    [turn], _ = read(write_lines(tmp_path / "rows.jsonl", [row]))
    assert turn[1:5] == ("0", "t", CHAT[:3], "A2")


KEYS = st.sampled_from(["messages", "turns", "role", "from", "content", "value", "user", "bot", "tool_calls", "type"])
VALUES = st.recursive(
    st.sampled_from([None, 1, "", "user", "gpt", "text"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.lists(VALUES | st.fixed_dictionaries({"role": st.sampled_from(["user", "gpt"]), "content": VALUES})))
def test_any_record_is_read_or_skipped(items):
    try:
        turns = list(_chat(Record("here", {"messages": items}), Skipped()).turns(Skipped()))
    except _Unusable:
        return
    assert all(turn.messages[-1]["role"] == "user" for turn in turns)


def test_logs_as_windows_saves_them(tmp_path):
    path, line = tmp_path / "logs.JSON", json.dumps(FORMATS["openai"])
    path.write_bytes(f"{line}\r\n\r\n{line}\r\n".encode("utf-8-sig"))
    assert len(read(path)[0]) == 4
    path.write_bytes(line.encode("utf-16"))
    with pytest.raises(DataError, match="Save it as UTF-8"):
        read(path)
    with pytest.raises(DataError, match="does not exist"):
        read(tmp_path / "absent.jsonl")


@pytest.mark.parametrize(
    "text",
    [
        'id,prompt,small,Big\n1,"Hi, you",0.5,1\n2,Bye,,0\n',
        "\ufeffID;Prompt;small;Big\r\n1;Hi, you;0,5;1\r\n;;;\r\n2;Bye;n/a;0\r\n",
        "Scores, May\n\nid\tquestion\tsmall\tBig\n1\tHi, you\t50%\t100%\n2\tBye\tNaN\t0%\n",
        ',id,prompt,small,Big,notes\n0,1,"Hi, you",5.5,10,ok\n1,2,Bye,,1,\n',
    ],
)
def test_score_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "scores.csv").write_bytes(text.encode())
    assert [(row.id, row.opening, row.scores) for row in read_rows(tmp_path / "scores.csv")] == [
        ("1", "Hi, you", {"small": 0.5, "Big": 1}),
        ("2", "Bye", {"Big": 0}),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "text,a\nHi,1\n", "needs a header row with a `prompt`"),
        ("a.csv", "prompt,a\nHi,1\nBye,#REF!\n", "line 3: column 'a' holds '#REF!'"),
        ("a.jsonl", "[\n{}\n]", "Give it the suffix .json"),
        ("a.csv", "prompt,a,a\nHi,1,0\n", "two columns named 'a'"),
        ("a.csv", "prompt,a\nHi, you,1\n", "more cells than the header"),
        ("a.csv", "prompt,a,b\nHi,85,40\n", "--scale 0 100"),
        ("a.csv", "prompt,a,b\nHi,4,2\n", "from 2 to 4"),
        ("a.jsonl", '{"messages": [], "scores": {"a": 1}}', "line 1: messages: .*no user message"),
        ("a.jsonl", '{"format": 2}', "Upgrade swrouter"),
        ("a.jsonl", '\n{"messages": [', "line 2 is not one whole JSON value"),
        ("a.jsonl", "", "has no scores"),
        ("a.parquet", "text", "as Parquet"),
    ],
)
def test_a_faulty_table_names_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=cause):
        read_rows(tmp_path / name)


@pytest.mark.parametrize(("cell", "score"), [("7.5E-01", 0.75), ("+.5", 0.5), ("TRUE", 1), ("False", 0)])
def test_a_column_counts_however_its_numbers_are_spelled(tmp_path, cell, score):
    (tmp_path / "a.csv").write_text(f"prompt,a,b\nHi,{cell},1\n")
    assert [row.scores for row in read_rows(tmp_path / "a.csv")] == [{"a": score, "b": 1}]


@pytest.mark.parametrize("last", ["Total,1,2", "Average:,0.5,1", "Scored on Friday,,", "```"])
def test_a_summary_or_a_note_below_the_table_is_no_row(tmp_path, last):
    (tmp_path / "a.csv").write_text(f"prompt,a,b\nHi,1,1\nBye,0,1\n{last}\n")
    assert [row.opening for row in read_rows(tmp_path / "a.csv")] == ["Hi", "Bye"]


def test_a_scale_and_costs(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,a,cost:a\nHi,4,$0.002\n")
    [row] = read_rows(tmp_path / "a.csv", scale=(1, 5))
    assert (row.scores, row.costs) == ({"a": 0.75}, {"a": 0.002})


def test_harness_logs_are_joined_by_document(tmp_path):
    def log(model, date, *samples):
        (tmp_path / model).mkdir(exist_ok=True)
        shared = {"metrics": ["exact_match"], "arguments": {"gen_args_0": {"arg_0": "2+2?", "arg_1": {}}}}
        lines = [{"doc_id": 0, "filter": name, "exact_match": score, **shared} for name, score in samples]
        write_lines(tmp_path / model / f"samples_gsm8k_cot_{date}T10-00-00.123456.jsonl", lines)

    log("org__a", "2025-01-01", ("strict", 0.0))
    log("org__a", "2025-02-01", ("strict", 1.0))
    log("org__b", "2025-01-01", ("strict", 0.0), ("flexible", 1.0))
    [row] = read_rows(tmp_path)
    assert (row.task, row.opening, row.scores) == ("gsm8k_cot", "2+2?", {"org/a": 1, "org/b": 0})


def test_rows_survive_a_round_trip(tmp_path):
    rows = scored(reference="cut \ud83d 你好\u2028")
    write_rows(rows, tmp_path / "rows.jsonl")
    assert read_rows(tmp_path / "rows.jsonl") == rows
