"""Does the window matter to answers? SmolLM2's loss on each reference answer, under each policy.

    python -m benchmarks.answers DATA/context [--cases 60]

A case's history holds the reference answers, so each question here is the last turn of a case's history.
"""

import argparse
import random
from functools import cache
from pathlib import Path

import numpy as np
import torch
from scipy.stats import bootstrap
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.cases import as_messages, read_cases
from swrouter_sdk import SimilarityWindow

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
POLICIES = ("full", "learned", "adjacent", "current")
ANSWER_TOKENS = 64
LONGEST_PROMPT = 1200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, default=60)
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    windows = [SimilarityWindow(policy=policy) for policy in POLICIES]

    def prompt(messages):
        return tuple(tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False))

    @cache
    @torch.inference_mode()
    def loss(ids, answer):
        logits = model(torch.tensor([ids + answer[:-1]]), logits_to_keep=len(answer)).logits[0]
        return float(torch.nn.functional.cross_entropy(logits, torch.tensor(answer)))

    cases = [c for c in read_cases(arguments.data / "dev_cases.jsonl") if c["set"] in ("follow_up", "real")]
    chats = {case["history"][-1]["user"]: case["history"] for case in cases if len(case["history"]) > 2}.values()
    chats = [(as_messages(turns[:-1], turns[-1]["user"]), turns[-1]["assistant"]) for turns in chats]
    chats = [(messages, answer) for messages, answer in chats if len(prompt(messages)) <= LONGEST_PROMPT]
    losses, tokens = [], []
    for messages, reference in random.Random(0).sample(chats, arguments.cases):
        prompts = [prompt(window.select(messages).messages) for window in windows]
        answer = tuple(tokenizer(reference).input_ids[:ANSWER_TOKENS])
        losses.append([loss(ids, answer) for ids in prompts])
        tokens.append([len(ids) for ids in prompts])

    print("| Policy | Loss, nats a token | Above `full`, with 95% interval | Prompt tokens |")
    losses = np.array(losses).T
    for policy, own, sent in zip(POLICIES, losses, np.mean(tokens, axis=0), strict=True):
        gap = own - losses[0]
        low, high = bootstrap((gap,), np.mean, method="percentile", rng=0).confidence_interval
        print(f"| {policy} | {own.mean():.3f} | {gap.mean():+.3f} ({low:+.3f} to {high:+.3f}) | {sent:.0f} |")


if __name__ == "__main__":
    main()
