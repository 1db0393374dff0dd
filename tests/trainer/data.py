"""Small logs and scored rows with a known right answer."""

import json
import os
import random
import subprocess
import sys

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.testing import fake_endpoint
from swrouter_trainer import Row
from tests.support.chats import chat, user

WINDOW = SimilarityWindow()
"""Shared, so that each text is embedded once."""
SUBJECTS = {
    "coder": (
        "Write a Python function that {} a {}.",
        ["sorts", "parses", "reverses", "hashes", "copies"],
        ["list", "string", "file", "tree", "queue", "matrix", "graph", "tuple"],
    ),
    "cook": (
        "How do I {} {} for dinner?",
        ["roast", "boil", "season", "fry", "steam"],
        ["rice", "chicken", "leeks", "salmon", "beans", "tofu", "lamb", "carrots"],
    ),
    "guide": (
        "What should I {} on a trip to {}?",
        ["see", "avoid", "pack", "book", "visit"],
        ["Rome", "Peru", "Kyoto", "Cairo", "Oslo", "Nepal", "Quebec", "Kenya"],
    ),
}
UNSEEN = {
    "coder": "Implement binary search in Python.",
    "cook": "Give me a recipe for baked potatoes.",
    "guide": "Which sights are worth a visit in Lisbon?",
}


def scored(score=lambda model, expert: float(model == expert), models=tuple(SUBJECTS), **fields):
    """120 rows. By default each model answers its own subject, and no other."""
    return [
        Row(
            task=expert,
            messages=[user(template.format(verb, noun))],
            scores={model: score(model, expert) for model in models},
            **fields,
        )
        for expert, (template, verbs, nouns) in SUBJECTS.items()
        for verb in verbs
        for noun in nouns
    ]


def noisy(means, seed=0):
    """Scores that depend on the model alone."""
    draws = random.Random(seed)
    return scored(lambda model, expert: float(draws.random() < means[model]), means)


def router_for(checkpoint, names=None, **settings):
    pool = [fake_endpoint(name, **settings.get(name, {})) for name in names or checkpoint.manifest.names]
    return SWRouter(pool, checkpoint=checkpoint.folder)


def routes(router, **options):
    return {expert: router.route([user(question)], **options).model for expert, question in UNSEEN.items()}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_logs(path, count):
    return write_lines(
        path, [{"messages": chat(f"Question {number}?", f"Answer {number}.")} for number in range(count)]
    )


def write_pool(path, *endpoints, **settings):
    plain = [endpoint.model_dump(exclude_unset=True) for endpoint in endpoints]
    path.write_text(json.dumps({"endpoints": plain, **settings}))
    return path


def command(*arguments):
    return [sys.executable, "-m", "swrouter_trainer", *map(str, arguments)]


def run_command(*arguments, env=None):
    return subprocess.run(command(*arguments), capture_output=True, text=True, env={**os.environ, **(env or {})})
