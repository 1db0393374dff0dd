"""The published recipe: the encoder and the models' vectors, trained together. It runs under `accelerate launch`."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from scipy.special import expit
from torch.nn.functional import normalize

from swrouter_sdk.checkpoint import Head
from swrouter_sdk.checkpoint.finetuned import PromptEncoder, prompt_text
from swrouter_sdk.errors import ConfigError
from swrouter_trainer import losses
from swrouter_trainer.examples import Array, Examples
from swrouter_trainer.progress import track
from swrouter_trainer.recipe import Recipe, Trained, cluster
from swrouter_trainer.records import digest
from swrouter_trainer.regression import fit_sizes, logistic, size_table

SECONDS_BETWEEN_SAVES = 60

_FOLDS = 10
_WEIGHT_DECAY = 0.01
_INITIAL_SPREAD = 0.02


class PaperRouter(torch.nn.Module):
    def __init__(self, recipe: Recipe, count: int) -> None:
        super().__init__()
        assert recipe.encoder is not None
        assert recipe.prompt_tokens is not None
        torch.manual_seed(recipe.seed)
        self.encoder = PromptEncoder(recipe.encoder, recipe.prompt_tokens)
        self.models = torch.nn.Parameter(_INITIAL_SPREAD * torch.randn(count, self.encoder.size))

    def forward(self, texts: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
        return self.encoder(texts), normalize(self.models, dim=-1)


def start_accelerator() -> Accelerator:
    precision = "no" if not torch.cuda.is_available() else "bf16" if torch.cuda.is_bf16_supported() else "fp16"
    unused_pooler = DistributedDataParallelKwargs(find_unused_parameters=True)
    on_cpu = not torch.accelerator.is_available()
    return Accelerator(cpu=on_cpu, mixed_precision=precision, kwargs_handlers=[unused_pooler])


def train_paper(examples: Examples, recipe: Recipe, accelerator: Accelerator, folder: Path) -> Trained | None:
    """Train, resuming from `folder`, and leave the encoder there. Only the main process gets the result."""
    if recipe.batch_size % accelerator.num_processes:
        raise ConfigError(f"batch_size must be a multiple of the {accelerator.num_processes} processes.")
    validated = examples.folds(_FOLDS, recipe.seed)[0]
    router = PaperRouter(recipe, len(examples.names))
    optimize(router, examples[~validated], recipe, accelerator, folder)
    if not accelerator.is_main_process:
        return None
    router.encoder.eval().save(folder / "encoder")

    # Only costs and lengths need the other rows' vectors, and an encoder pass is dear.
    needed = validated | np.isfinite(examples.costs).any(axis=1) | np.isfinite(examples.output_tokens).any(axis=1)
    vectors = np.zeros((len(examples), router.encoder.size), np.float32)
    vectors[needed] = [router.encoder.vector(each) for each in track(examples.selections[needed], "validating")]
    examples = replace(examples, vectors=vectors)
    unseen = examples[validated]
    models = np.asarray(normalize(router.models.detach(), dim=-1).cpu())
    cosines = unseen.vectors @ models.T
    # One slope and one offset for all models, so the choice stays the published arg max of the cosines.
    features = np.c_[cosines.ravel(), np.ones(cosines.size)]
    scale, bias = logistic(features, unseen.scores.ravel(), np.ones(cosines.size), np.full(2, 0.01), slopes=1)
    size, ones = router.encoder.size, np.ones(len(models))
    no_layers = np.zeros((size, 0)), np.zeros(0), np.zeros((0, size)), np.zeros(size)
    head = Head._make([*no_layers, models, scale * ones, bias * ones, *fit_sizes(examples)])
    recipe = recipe.model_copy(update={"prompt_tokens": router.encoder.max_tokens})
    quality, costs = expit(scale * cosines + bias), np.exp(size_table(unseen) @ head.log_cost.T)
    return Trained(head, recipe, validated, quality, costs, accelerator.num_processes)


def optimize(router: PaperRouter, examples: Examples, recipe: Recipe, accelerator: Accelerator, folder: Path) -> None:
    texts = list(map(prompt_text, examples.selections))
    targets = np.where(np.isfinite(examples.soft_scores).any(1, keepdims=True), examples.soft_scores, examples.scores)
    scores = torch.tensor(targets).float().to(accelerator.device)
    groups = torch.tensor(cluster(examples.vectors, recipe), device=accelerator.device)
    router.to(accelerator.device).train()
    optimizer = torch.optim.AdamW(router.parameters(), recipe.learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)

    # Other rows or settings have another file, so they never resume from this one.
    saved = folder / f"{digest(recipe.model_dump(), examples.names, texts, targets.tolist())}.pt"
    start = 0
    if saved.exists():
        state = torch.load(saved, map_location="cpu", weights_only=True)
        router.load_state_dict(state["router"])
        optimizer.load_state_dict(state["optimizer"])
        start = state["step"]
    shared, optimizer = accelerator.prepare(router, optimizer)

    rank, processes = accelerator.process_index, accelerator.num_processes
    steps = range(start, recipe.steps or 0)
    last_save = time.monotonic()
    for step in track(steps, "fine-tuning") if accelerator.is_main_process else steps:
        # Everything random follows from the step, so a resumed run ends as an unbroken one would.
        random = np.random.default_rng([recipe.seed, step])
        batch: Array = random.choice(len(texts), recipe.batch_size, replace=len(texts) < recipe.batch_size)
        seeds = random.integers(2**32, size=processes + 1).tolist()
        torch.manual_seed(seeds[rank + 1])
        own, models = shared([texts[index] for index in np.split(batch, processes)[rank]])
        # Prompts are contrasted across the whole batch. Each process takes the gradient of its own share.
        shares = list(accelerator.gather(own.detach()).chunk(processes))
        shares[rank] = own
        vectors = torch.cat(shares)
        torch.manual_seed(seeds[0])
        by_model = losses.kl if recipe.loss == "kl" else losses.sample_llm
        loss = recipe.sample_llm_weight * by_model(vectors @ models.T, scores[batch])
        loss += recipe.sample_sample_weight * losses.sample_sample(vectors, groups[batch])
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
        if accelerator.is_main_process and time.monotonic() - last_save >= SECONDS_BETWEEN_SAVES:
            folder.mkdir(parents=True, exist_ok=True)
            state = {"router": router.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
            torch.save(state, folder / "partial")
            (folder / "partial").replace(saved)
            last_save = time.monotonic()
