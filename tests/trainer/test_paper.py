import os
import subprocess

import numpy as np
import pytest
from transformers import AutoTokenizer, BertConfig, BertModel

from swrouter_sdk.checkpoint import load_checkpoint
from swrouter_trainer import add_models, fit, paper, write_rows
from swrouter_trainer.recipe import Recipe
from tests.support.servers import BIN, free_port
from tests.trainer.data import SUBJECTS, WINDOW, router_for, scored

SETTINGS = {"recipe": "paper", "learning_rate": 3e-3, "steps": 80, "holdout": 0}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A one-layer BERT. It has no dropout, so that two processes can be compared with one."""
    import torch

    folder = tmp_path_factory.mktemp("tiny")
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    torch.manual_seed(0)
    BertModel(BertConfig(**sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def unbroken(tiny, tmp_path_factory):
    return fit(scored(), out=tmp_path_factory.mktemp("paper"), window=WINDOW, encoder=tiny, **SETTINGS)


def test_the_defaults_are_the_published_settings():
    recipe = Recipe.with_defaults(recipe="paper")
    assert (recipe.encoder, recipe.prompt_tokens, recipe.clusters) == ("microsoft/mdeberta-v3-base", 512, 5)
    assert (recipe.learning_rate, recipe.batch_size, recipe.steps, recipe.holdout) == (5e-5, 16, 1000, 0.3)


def test_the_fine_tuned_encoder_routes_through_the_sdk(unbroken, tiny):
    router = router_for(unbroken)
    assert unbroken.manifest.preferred is None
    assert [router.route(row.messages).model for row in scored()[::40]] == list(SUBJECTS)
    assert {path.suffix for path in unbroken.files} == {".json", ".safetensors"}
    assert not any(tiny.encode() in path.read_bytes() for path in unbroken.files)
    assert not (unbroken.folder / ".training").exists()


def test_a_model_can_be_added_to_it(unbroken, tmp_path):
    rows = scored(lambda model, expert: float(expert == "cook"), ["chef"])
    router = router_for(add_models(rows, checkpoint=unbroken.folder, out=tmp_path))
    coding, cooking = (router.route(row.messages).scores["chef"] for row in rows[:80:40])
    assert coding < 0.2 < 0.8 < cooking


def test_a_killed_fit_resumes_to_the_same_weights(unbroken, tiny, tmp_path, monkeypatch):
    steps = []

    def until_killed(items, description):
        for item in items:
            if description == "fine-tuning":
                steps.append(item)
                if len(steps) == 5:
                    monkeypatch.setattr(paper, "SECONDS_BETWEEN_SAVES", 60)
                    raise KeyboardInterrupt
            yield item

    monkeypatch.setattr(paper, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(paper, "track", until_killed)
    with pytest.raises(KeyboardInterrupt):
        fit(scored(), out=tmp_path, window=WINDOW, encoder=tiny, **SETTINGS)
    resumed = fit(scored(), out=tmp_path, window=WINDOW, encoder=tiny, **SETTINGS)
    assert steps == [*range(5), *range(4, 80)]
    assert resumed.manifest.weights == unbroken.manifest.weights


def test_two_processes_under_accelerate_learn_what_one_does(unbroken, tiny, tmp_path):
    write_rows(scored(), tmp_path / "rows.jsonl")
    launch = ["--multi_gpu", "--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    options = [f"--{key.replace('_', '-')}={value}" for key, value in {**SETTINGS, "encoder": tiny}.items()]
    command = [
        BIN / "accelerate",
        "launch",
        *launch,
        "-m",
        "swrouter_trainer",
        "fit",
        "rows.jsonl",
        "--out=out",
        *options,
    ]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote out") == 1
    shared = load_checkpoint(tmp_path / "out")
    assert shared.manifest.training["processes"] == 2
    np.testing.assert_allclose(shared.head.models, unbroken.head.models, atol=0.01)
