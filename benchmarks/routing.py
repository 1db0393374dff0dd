"""Routing quality on public scores, through `SWRouter.route`, and the time to fit and to score.

    python -m benchmarks.routing FOLDER routerdc|routerbench|structflow|speed [--checkpoint DIR]

FOLDER holds NAME_train.jsonl and NAME_test.jsonl. Only the train files are fitted or choose a setting.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull
from sklearn.linear_model import RidgeCV

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.checkpoint import CheckpointScorer, load_checkpoint
from swrouter_sdk.testing import fake_endpoint
from swrouter_trainer import fit, metrics, read_rows
from swrouter_trainer.examples import Examples

SEEDS = 5
WINDOW = SimilarityWindow()


def load(folder, name, *, by_task=True):
    rows = read_rows(folder / f"{name}.jsonl")
    rows = rows if by_task else [row.model_copy(update={"task": None}) for row in rows]
    return rows, Examples.of(rows, WINDOW, sorted(rows[0].scores))


def fit_seeds(rows, scratch):
    return [fit(rows, out=scratch / str(seed), window=WINDOW, holdout=0, seed=seed) for seed in range(SEEDS)]


def router_for(checkpoint):
    return SWRouter(list(map(fake_endpoint, checkpoint.manifest.names)), checkpoint=checkpoint.folder, window=WINDOW)


def route(router, rows, cost_weight=0):
    names = list(router.members)
    return np.array([names.index(router.route(row.messages, cost_weight=cost_weight).model) for row in rows])


def ridge(train, test, table):
    return RidgeCV(np.logspace(-1, 3, 9)).fit(train.vectors, table, train.weights).predict(test.vectors)


def show(label, draws, form=".2f"):
    mean, low, high = (format(100 * value, form) for value in metrics.Estimate.of(draws))
    print(f"  {label:58} {mean} [{low}, {high}]")


def quality(folder, name, tests, scratch, given):
    rows, train = load(folder, f"{name}_train")
    checkpoints = [load_checkpoint(given)] if given else fit_seeds(rows, scratch)
    print(f"Validation sent quality-first traffic to: {[each.manifest.preferred or 'all' for each in checkpoints]}")
    for test_name in tests:
        rows, test = load(folder, f"{name}_{test_name}")
        seeds = np.array([metrics.pick(test.scores, route(router_for(each), rows)) for each in checkpoints])
        by_ridge = metrics.pick(test.scores, ridge(train, test, train.scores).argmax(axis=1))
        ours, by_ridge, *singles = metrics.bootstrap(np.c_[seeds.mean(axis=0), by_ridge, test.scores], test).T
        best = max(range(len(singles)), key=lambda index: singles[index][0])
        print(f"{name}_{test_name}: {len(rows):,} rows; by seed {(100 * seeds @ metrics.task_weights(test)).round(2)}")
        show("SWRouter", ours)
        show("Ridge on the same vectors", by_ridge)
        show(f"Best single here, {test.names[best]}", singles[best])
        show("SWRouter minus it, paired", ours - singles[best], "+.2f")


def area(points, span):
    """The mean score over budgets from the cheapest model's cost to the dearest's."""
    costs, scores = np.array(sorted(points)).T
    return 100 * np.interp(np.linspace(*span, 500), costs, scores).mean()


def cost_and_quality(folder, scratch):
    train_rows, train = load(folder, "routerbench_train", by_task=False)
    rows, test = load(folder, "routerbench_test", by_task=False)
    singles = np.c_[test.costs.mean(axis=0), test.scores.mean(axis=0)]
    span, best = (singles[:, 0].min(), singles[:, 0].max()), train.scores.mean(axis=0).argmax()

    def point(choices):
        return metrics.pick(test.costs, choices).mean(), metrics.pick(test.scores, choices).mean()

    floor = [[span[0], 0], [span[1], 0]]
    mixes = [tuple(singles[index]) for index in ConvexHull([*singles, *floor]).vertices if index < len(singles)]
    scores, costs = ridge(train, test, train.scores), ridge(train, test, train.costs) / train.costs.mean(axis=0).max()
    by_ridge = [point((scores - weight * costs).argmax(axis=1)) for weight in metrics.COST_WEIGHTS]
    areas, chosen, weights = [], [], []
    for checkpoint in fit_seeds(train_rows, scratch):
        router, validation = router_for(checkpoint), checkpoint.manifest.training["validation"]
        choices = {weight: route(router, rows, weight) for weight in metrics.COST_WEIGHTS}
        areas.append(area(map(point, choices.values()), span))
        enough = [each for each in validation["cost_curve"] if each["score"] >= 0.95 * validation["best_single_score"]]
        weights.append(min(enough, key=lambda each: each["cost"])["cost_weight"])
        chosen.append([metrics.pick(table, choices[weights[-1]]) for table in (test.scores, test.costs)])
    print(f"routerbench_test: {len(rows):,} rows. Area under the cost/quality curve:")
    print(f"  SWRouter {np.mean(areas):.2f} (by seed {np.round(areas, 2)})")
    print(f"  Ridge {area(by_ridge, span):.2f}; the best random mix of models {area(mixes, span):.2f}")
    print(f"With cost_weight chosen on validation rows ({weights}), as a share of {test.names[best]}'s:")
    values = np.c_[np.mean(chosen, axis=0).T, test.scores[:, best], test.costs[:, best]]
    score, cost, best_score, best_cost = metrics.bootstrap(values, test).T
    show("Quality", score / best_score, ".1f")
    show("Cost", cost / best_cost, ".1f")


def speed(folder, scratch):
    def timed_fit(*options):
        started = time.perf_counter()
        command = ["-m", "swrouter_trainer", "fit", folder / "routerdc_train.jsonl", "--holdout", "0", *options]
        subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    default = timed_fit("--out", scratch)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"Default recipe, the whole command: {default:.0f} s, {megabytes:.0f} MB")
    for tokens in (512, 64):
        steps = 1000 * paper_step_seconds(read_rows(folder / "routerdc_train.jsonl"), tokens)
        print(f"Paper recipe, MiniLM, {tokens} tokens, 8 steps scaled to 1,000: {steps:.0f} s, {steps / default:.1f}x")
    load_seconds = min(timeit.repeat(lambda: load_checkpoint(scratch), number=1, repeat=20))
    checkpoint = load_checkpoint(scratch)
    scorer = CheckpointScorer(checkpoint, list(map(fake_endpoint, checkpoint.manifest.names)), WINDOW)
    selection = WINDOW.select([{"role": "user", "content": "How many primes are below 50?"}])
    score_seconds = min(timeit.repeat(lambda: scorer.score(selection), number=1000, repeat=10)) / 1000
    print(f"Loading the checkpoint: {1e3 * load_seconds:.1f} ms. Scoring a turn: {1e6 * score_seconds:.0f} µs")


def paper_step_seconds(rows, tokens, steps=8):
    from swrouter_trainer import paper
    from swrouter_trainer.recipe import Recipe

    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    recipe = Recipe.with_defaults(recipe="paper", encoder=encoder, prompt_tokens=tokens, steps=steps)
    examples = Examples.of(rows[::20], WINDOW, sorted(rows[0].scores))
    router, accelerator = paper.PaperRouter(recipe, len(examples.names)), paper.start_accelerator()
    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        paper.optimize(router, examples, recipe, accelerator, Path(scratch))
        return (time.perf_counter() - started) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=["routerdc", "routerbench", "structflow", "speed"])
    parser.add_argument("--checkpoint", help="For routerdc or structflow: score this checkpoint, and fit none.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.study == "speed":
            speed(arguments.folder, Path(scratch))
        elif arguments.study == "routerbench":
            cost_and_quality(arguments.folder, Path(scratch))
        else:
            tests = ["test", "ood"] if arguments.study == "routerdc" else ["test"]
            quality(arguments.folder, arguments.study, tests, Path(scratch), arguments.checkpoint)


if __name__ == "__main__":
    main()
