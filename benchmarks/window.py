"""The window against its alternatives: errors, the curve, prefix caching, and the paper's two studies.

python -m benchmarks.window DATA/context [--encoder multilingual] [--plot FILE.svg]
"""

import argparse
import asyncio
import random
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.cases import as_messages, errors_by_set, messages_of, read_cases
from benchmarks.memories import recalled, trimmed
from swrouter_sdk import SimilarityWindow
from swrouter_sdk.cache import ContentCache
from swrouter_sdk.encoders import load_encoder
from swrouter_sdk.policies import adjacent_threshold
from swrouter_sdk.tokens import count_messages, load_counter
from swrouter_trainer.window.metrics import average

EXTRA_SETS = ("rule", "fact", "material", "chain")
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


class SharedEncoder:
    """Embeds each text once for all the windows compared."""

    def __init__(self, name):
        encoder = load_encoder(name)
        self.name, self.fingerprint = encoder.name, encoder.fingerprint
        self.encode = ContentCache(encoder.encode, 200_000)


def kept_by(window, cases):
    return [window.select(messages_of(case)).kept for case in cases]


def kept_twice(window, cases):
    selections = [window.select(messages_of(case)) for case in cases]
    return [[first.kept[turn] for turn in window.select(first.messages).kept] for first in selections]


def report_errors(name, choose, dev, extra):
    by_set, kept = errors_by_set(dev, choose(dev)), choose(extra)
    more = errors_by_set(extra, kept)
    sizes = [[len(turn["user"]) + len(turn["assistant"]) for turn in case["history"]] for case in extra]
    long = [(size, turns) for case, size, turns in zip(extra, sizes, kept, strict=True) if case["set"] == "long"]
    sent = 100 * sum(size[turn] for size, turns in long for turn in turns) / sum(sum(size) for size, _ in long)
    print(
        f"| {name} | {average(by_set.values())} | {by_set['real']} | {average(more[s] for s in EXTRA_SETS)} "
        f"| {more['long'].loss:.1f} / {sent:.1f} |"
    )
    return by_set | more


def curves(encoder, dev):
    def point(kept):
        return average(errors_by_set(dev, kept).values())

    def swept(policy, thresholds):
        windows = {t: SimilarityWindow(policy=policy, encoder=encoder, threshold=t) for t in thresholds}
        return {threshold: point(kept_by(window, dev)) for threshold, window in windows.items()}

    async def recall(tokens):
        return [await recalled(case, encoder.encode, tokens) for case in dev]

    return {
        "SWRouter, learned": swept("learned", (0.03, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7)),
        "Published rule": swept("adjacent", (-0.1, 0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.91)),
        "LangChain trim_messages": {n: point([trimmed(c, n) for c in dev]) for n in (150, 300, 500, 1000, 2000, 4000)},
        "LlamaIndex Memory, vector block": {n: point(asyncio.run(recall(n))) for n in (100, 400, 1000)},
    }


def plot(lines, default, path):
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "swrouter"}
    _, axes = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for name, points in lines.items():
        axes.plot([p.confusion for p in points.values()], [p.loss for p in points.values()], ".-", label=name)
    axes.plot(default.confusion, default.loss, "k*", markersize=11, label="SWRouter's default")
    axes.set(xlabel="Unrelated turns kept (%)", ylabel="Cases that lost a needed turn (%)", xlim=(0, 100), ylim=(0, 60))
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    plt.savefig(path, metadata={"Date": None})


def replay(window, cases):
    """Tokens sent over whole conversations, and those outside the previous exchange's prefix."""
    count, total, fresh = load_counter(TOKENIZER), 0, 0
    for case in cases:
        messages, cached = messages_of(case), ()
        sizes = [count_messages([message], count) for message in messages]
        for stop in range(1, len(messages) + 1, 2):
            sent = window.select(messages[:stop]).positions
            shared = next((i for i, position in enumerate(cached) if sent[i] != position), len(cached))
            total += sum(sizes[position] for position in sent)
            fresh += sum(sizes[position] for position in sent[shared:])
            cached = (*sent, stop)
    return np.array([total, fresh])


def longest(cases):
    """Each conversation once, though several cases may be cut from it."""
    by_opening = {case["history"][0]["user"]: case for case in sorted(cases, key=lambda case: len(case["history"]))}
    return list(by_opening.values())


def top_k_recall(encoder, dev):
    """A follow-up's needed turn, set behind turns of other conversations."""
    source = random.Random(0)
    pairs = [(c["history"][c["needed"][-1]], c["question"]) for c in dev if c["set"] == "follow_up" and c["needed"]]
    others = [turn for case in dev if case["set"] == "shift" for turn in case["history"]]
    for gap in (1, 5, 10, 20):
        chats = [as_messages([turn, *source.sample(others, gap)], question) for turn, question in pairs]
        windows = [SimilarityWindow(policy="adjacent", encoder=encoder, threshold=1, top_k=k) for k in (1, 3, 5)]
        shares = [100 * np.mean([0 in window.select(chat).kept for chat in chats]) for window in windows]
        print(f"| {gap} | " + " | ".join(f"{share:.0f}%" for share in shares) + " |")


def drift(encoder, dialogues):
    threshold = adjacent_threshold(encoder)
    for length in (10, 15, 20, 25, 30):
        ends = [(d["turns"][0]["user"], d["turns"][-1]["user"]) for d in dialogues if len(d["turns"]) >= length]
        cosines = np.array([encoder.encode(first) @ encoder.encode(last) for first, last in ends])
        figures = "none that long"
        if ends:
            above = 100 * np.mean(cosines >= threshold)
            figures = f"{cosines.min():.2f} | {cosines.mean():.2f} | {cosines.max():.2f} | {above:.0f}%"
        print(f"| {length} | {len(ends)} | {figures} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--encoder")
    parser.add_argument("--plot", type=Path, default=Path("window.svg"))
    parser.add_argument("--errors-only", action="store_true")
    arguments = parser.parse_args()
    dev, extra = (read_cases(arguments.data / f"{name}_cases.jsonl") for name in ("dev", "dev_extra"))
    encoder = SharedEncoder(arguments.encoder)
    windows = {policy: SimilarityWindow(policy=policy, encoder=encoder) for policy in ("learned", "adjacent", "full")}

    print("| Loss / confusion (%) | All sets | real | rule, fact, material, chain | long: loss / text sent |")
    by_set = report_errors("learned", lambda cases: kept_by(windows["learned"], cases), dev, extra)
    report_errors("learned, selecting twice", lambda cases: kept_twice(windows["learned"], cases), dev, extra)
    report_errors("adjacent", lambda cases: kept_by(windows["adjacent"], cases), dev, extra)
    print("learned, by set:", ", ".join(f"{name} {errors}" for name, errors in by_set.items()))
    if arguments.errors_only:
        return

    print(
        "\n| Conversations | Policy | Tokens | Of the whole history's | Outside the prefix | Of the whole history's |"
    )
    for name, cases in (("real", dev), ("long", extra)):
        chats = longest([case for case in cases if case["set"] == name])
        totals = {policy: replay(window, chats) for policy, window in windows.items()}
        for policy, (total, fresh) in totals.items():
            shares = totals[policy] / totals["full"]
            print(f"| {name} ({len(chats)}) | {policy} | {total:,} | {shares[0]:.0%} | {fresh:,} | {shares[1]:.0%} |")
    print("\n| Unrelated turns between | Top 1 | Top 3 | Top 5 |")
    top_k_recall(encoder, dev)
    print("\n| Turns, at least | Dialogues | Lowest cosine | Mean | Highest | Above the threshold |")
    drift(encoder, read_cases(arguments.data / "train_dialogues.jsonl"))
    lines = curves(encoder, dev)
    for name, points in lines.items():
        print(f"\n{name}: " + ", ".join(f"{setting}: {point}" for setting, point in points.items()))
    plot(lines, average(by_set[name] for name in {case["set"] for case in dev}), arguments.plot)


if __name__ == "__main__":
    main()
