"""How often descriptions alone send a maths, code or general question to the matching model.

python -m benchmarks.descriptions DATA/routing/routerdc_test.jsonl
"""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from swrouter_sdk import SWRouter
from swrouter_sdk.testing import fake_endpoint

POOL = {
    "general": (
        "General knowledge and science: nature, the human body, the Earth and space, history and everyday facts.",
        "Which of these best explains why water evaporates faster on a warm day?",
        "What do plants and animals need to survive in their environment?",
        "A student tests how force and energy change an object's motion. Which conclusion is most likely?",
    ),
    "maths": (
        "Maths word problems and arithmetic: money, quantities, time, rates and percentages.",
        "Nora buys 4 boxes of pens at $6 each and pays with $50. How much money does she have left?",
        "A class has 30 students, and twice as many girls as boys. How many girls are there in total?",
        "Omar runs 3 miles a day, 5 days a week, at 10 minutes a mile. How many hours does he spend in 4 weeks?",
    ),
    "code": (
        "Programming: writing, completing and debugging functions.",
        "def unique(items: list) -> list: return the list without duplicate elements",
        "Write a Python function that takes a string and returns it with the words reversed.",
        "Implement a function that, given an integer n, returns True if n is prime.",
    ),
}
MATCHING = {"gsm8k": "maths", "humaneval": "code", "arc_challenge": "general"}


def main(path: Path) -> None:
    router = SWRouter([fake_endpoint(name, description=texts[0], examples=texts[1:]) for name, texts in POOL.items()])
    hits = defaultdict(list)
    for row in map(json.loads, path.read_bytes().splitlines()):
        if row["task"] in MATCHING:
            hits[row["task"]].append(router.route(row["messages"]).model == MATCHING[row["task"]])
    for task, found in {**hits, "all": [hit for each in hits.values() for hit in each]}.items():
        print(f"{task:14} {100 * fmean(found):5.1f}% of {len(found)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
