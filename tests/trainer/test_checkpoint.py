import json
import shutil
from pathlib import Path

import pytest

from swrouter_sdk import SimilarityWindow, SWRouter
from swrouter_sdk.checkpoint import load_checkpoint, save_checkpoint
from swrouter_sdk.encoders import DEFAULT, load_encoder
from swrouter_sdk.errors import CheckpointError, ConfigError
from swrouter_sdk.hub import fetch
from swrouter_sdk.testing import fake_endpoint
from swrouter_sdk.window import WindowSettings
from swrouter_trainer.card import write_card
from tests.support.chats import chat, user
from tests.support.servers import ROOT
from tests.trainer.data import SUBJECTS, UNSEEN, router_for, routes

FORMAT_1 = Path(__file__).with_name("format-1")


@pytest.fixture
def copy(tmp_path):
    return Path(shutil.copytree(FORMAT_1, tmp_path / "copy"))


def edit(folder, **changes):
    path = folder / "router.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_format_1_still_routes():
    router = router_for(load_checkpoint(FORMAT_1))
    assert routes(router) == {name: name for name in SUBJECTS}
    assert router.route(chat(UNSEEN["coder"], "def search(items): ...", "now commit it")).model == "coder"


@pytest.mark.parametrize("folder", sorted((ROOT / "examples/checkpoints").glob("*/")), ids=lambda path: path.name)
def test_the_shipped_checkpoints_route(folder):
    checkpoint = load_checkpoint(folder)
    assert "predicted quality" in router_for(checkpoint).route([user("What is 7 times 6?")]).reason
    assert (folder / "README.md").read_text().startswith("---\nlibrary_name: swrouter")


def test_a_pool_may_be_a_subset_but_not_hold_a_stranger():
    checkpoint = load_checkpoint(FORMAT_1)
    assert router_for(checkpoint, ["guide", "cook"]).route([user(UNSEEN["cook"])]).ranking == ("cook", "guide")
    with pytest.raises(CheckpointError, match=r"Did you mean 'coder'\? .* --add-to"):
        router_for(checkpoint, ["codr"])


def test_cost_weight_needs_a_price_or_a_cost_seen_in_training(copy):
    edit(copy, models=[{"name": name, "score": 0.3} for name in SUBJECTS])
    with pytest.raises(ConfigError, match="cost_weight needs prices"):
        routes(router_for(load_checkpoint(copy)), cost_weight=1)


def test_another_encoder_is_refused():
    class Other:
        name, fingerprint, encode = "other", "0" * 64, staticmethod(load_encoder().encode)

    with pytest.raises(CheckpointError, match="another encoder"):
        SWRouter([fake_endpoint("cook")], checkpoint=FORMAT_1, window=SimilarityWindow(policy="full", encoder=Other()))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: edit(folder, format=2, novelty=1), "has format 2.*Upgrade swrouter"),
        (lambda folder: edit(folder, weights="../elsewhere"), "corrupt"),
        (lambda folder: edit(folder, models=[{"name": "cook", "score": 1}]), "do not suit"),
        (lambda folder: (folder / "router.json").write_text('{"format": 1, "rec'), "corrupt"),
        (lambda folder: (folder / "router.json").write_text("[]"), "corrupt"),
        (lambda folder: (folder / "router.json").unlink(), "is not a checkpoint"),
        (lambda folder: next(folder.rglob("*.safetensors")).write_bytes(b"cut"), "missing or changed"),
        (lambda folder: next(folder.rglob("*.safetensors")).unlink(), "missing or changed"),
        (shutil.rmtree, "neither a folder nor a Hub id"),
    ],
)
def test_damage_gets_a_clear_error(copy, damage, cause):
    damage(copy)
    with pytest.raises(CheckpointError, match=cause):
        load_checkpoint(copy)


def test_a_save_that_dies_leaves_the_old_checkpoint(copy, monkeypatch):
    old = load_checkpoint(copy)
    head = old.head._replace(bias=old.head.bias + 1)
    (copy / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            save_checkpoint(copy, old.manifest, head)
    assert load_checkpoint(copy).manifest == old.manifest
    new = save_checkpoint(copy, old.manifest, head)
    assert (new.head.bias > old.head.bias).all()
    assert {path.name for path in copy.iterdir()} == {"README.md", "notes.txt", "router.json", new.manifest.weights}


def test_a_users_own_readme_is_kept(copy):
    (copy / "README.md").write_text("Mine")
    write_card(load_checkpoint(copy))
    assert (copy / "README.md").read_text() == "Mine"


def test_local_files_travel_with_the_checkpoint_and_their_paths_do_not(tmp_path):
    own, old = tmp_path / "private", load_checkpoint(FORMAT_1)
    shutil.copytree(next(ROOT.glob("swrouter_sdk/selector/**/*.safetensors")).parent, own)
    shutil.copy(fetch(DEFAULT, "tokenizer.json", "751bff37182d3f1213fa05d7196b954e230abad9"), tmp_path / "private.json")
    window = WindowSettings(weights=str(own), tokenizer=str(tmp_path / "private.json"), encoder=str(own))
    saved = write_card(save_checkpoint(tmp_path / "out", old.manifest.model_copy(update={"window": window}), old.head))
    shutil.rmtree(own)
    (tmp_path / "private.json").unlink()
    assert not any(b"private" in (saved.folder / name).read_bytes() for name in ("router.json", "README.md"))
    assert routes(router_for(saved)) == {name: name for name in SUBJECTS}


def test_a_checkpoint_holds_no_training_text(experts):
    assert {path.suffix for path in experts.files} == {".json", ".safetensors"}
    assert not any(b"dinner" in path.read_bytes() for path in [*experts.files, experts.folder / "README.md"])
