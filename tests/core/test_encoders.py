from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer, DebertaV2Config, DebertaV2Model

from swrouter_sdk import SimilarityWindow
from swrouter_sdk.encoders import MULTILINGUAL, load_encoder
from swrouter_sdk.errors import ConfigError
from swrouter_sdk.policies import adjacent_threshold
from tests.support.chats import chat, trivia, user

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXT = "How do vaccines train the immune system?"


@pytest.mark.parametrize(
    ("ours", "reference", "agreement"),
    [(None, MINILM, 0.98), (MINILM, MINILM, 0.9999), (MULTILINGUAL, MULTILINGUAL, 0.9999)],
)
def test_vectors_match_sentence_transformers(ours, reference, agreement):
    expected = SentenceTransformer(reference).encode(TEXT, normalize_embeddings=True)
    vector = load_encoder(ours).encode(TEXT)
    assert (vector.dtype, np.linalg.norm(vector)) == (np.float32, pytest.approx(1))
    assert vector @ expected > agreement


def test_a_vector_is_the_same_alone_or_beside_other_callers():
    encode, texts = load_encoder().encode, [TEXT * count for count in range(1, 13)]
    alone = list(map(encode, texts))
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(encode, texts)), alone)


def test_a_torch_encoder_drives_the_published_rule_with_a_measured_threshold():
    window = SimilarityWindow(policy="adjacent", encoder=MINILM)
    assert 0.05 < adjacent_threshold(window.encoder) < 0.25
    messages = [
        *trivia(1),
        *chat("How do I sort a list in Python?", "Use sorted."),
        user("Sort a Python dict by value"),
    ]
    assert window.select(messages).kept == [1]


def test_mdeberta_gives_its_first_token_and_the_published_threshold(tmp_path):
    tokenizer, folder = AutoTokenizer.from_pretrained(MINILM), tmp_path / "mdeberta-tiny"
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    model = DebertaV2Model(DebertaV2Config(vocab_size=len(tokenizer), relative_attention=True, **sizes)).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    encoder = load_encoder(folder)
    first = model(torch.tensor([tokenizer(TEXT).input_ids])).last_hidden_state[0, 0].detach()
    assert encoder.encode(TEXT) == pytest.approx((first / first.norm()).numpy(), abs=1e-5)
    assert encoder.encode("word " * 5000).shape == (32,)
    assert adjacent_threshold(encoder) == 0.91
    assert encoder.fingerprint == load_encoder(folder).fingerprint != load_encoder(MINILM).fingerprint


def test_a_long_text_keeps_its_head_and_its_tail():
    encode = load_encoder().encode
    filler = "and so on, " * 3000
    assert encode(f"{TEXT} {filler}") @ encode(TEXT) > encode(filler) @ encode(TEXT) + 0.3
    assert encode(f"{filler} {TEXT}") @ encode(TEXT) > encode(filler) @ encode(TEXT) + 0.3


def test_a_folder_without_a_model_is_a_clear_error(tmp_path):
    with pytest.raises(ConfigError, match="encoder: cannot load"):
        load_encoder(tmp_path)
