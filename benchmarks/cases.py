"""The labelled context cases, and what the window benchmarks do with them."""

import json
from collections import defaultdict

from swrouter_trainer.window.metrics import Outcome, errors


def read_cases(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def as_messages(history, question):
    pairs = [(("user", turn["user"]), ("assistant", turn["assistant"])) for turn in history]
    said = [{"role": role, "content": text} for pair in pairs for role, text in pair]
    return [*said, {"role": "user", "content": question}]


def messages_of(case):
    return as_messages(case["history"], case["question"])


def errors_by_set(cases, kept):
    """`kept` has the turns kept for each case."""
    outcomes = defaultdict(list)
    for case, turns in zip(cases, kept, strict=True):
        outcomes[case["set"]].append(Outcome(set(turns), case["needed"], case["unrelated"]))
    return {name: errors(rows) for name, rows in outcomes.items()}
