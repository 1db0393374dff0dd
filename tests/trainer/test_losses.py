from math import exp, log, nan

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from swrouter_trainer import losses


def test_sample_llm_matches_a_value_worked_out_by_hand():
    cosines, scores = tensor([[0.5, 0.1, -0.2, 0.3, 0.9]]), tensor([[0.9, 0.8, 0.1, 0.2, 0.5]])
    # K is capped at 2. P+ = e^0.5 + e^0.1 = 2.75389 and P- = e^-0.2 + e^0.3 = 2.16859.
    assert losses.sample_llm(cosines, scores).item() == pytest.approx(-log(2.75389 / (2.75389 + 2.16859)), abs=1e-5)


def test_sample_llm_takes_three_of_seven_and_ignores_missing_scores():
    cosines = tensor([[1.0, 1, 1, 9, 0, 0, 0, 9]])
    scores = tensor([[0.9, 0.8, 0.7, 0.5, 0.3, 0.2, 0.1, nan]])
    assert losses.sample_llm(cosines, scores).item() == pytest.approx(log(1 + exp(-1)))


def test_sample_sample_matches_a_value_worked_out_by_hand():
    vectors = tensor([[1.0, 0], [0.6, 0.8], [0, 1], [-1, 0]])
    # The last two have no partner. The first: Q+ = e^0.6, Q- = e^0 + e^-1. The second: Q- = e^0.8 + e^-0.6.
    expected = (-log(1.82212 / (1.82212 + 1.36788)) - log(1.82212 / (1.82212 + 2.77435))) / 2
    assert losses.sample_sample(vectors, tensor([0, 0, 1, 2])).item() == pytest.approx(expected, abs=1e-5)


def test_kl_matches_a_value_worked_out_by_hand():
    expected = 0.73106 * log(0.73106 / 0.5) + 0.26894 * log(0.26894 / 0.5)
    assert losses.kl(tensor([[0.0, 0, 5]]), tensor([[1.0, 0, nan]])).item() == pytest.approx(expected, abs=1e-5)


def test_pairs_count_by_their_gap_and_a_tie_teaches_nothing():
    logits = tensor([[1.0, 0, 0], [3, -3, 0]], requires_grad=True)
    loss = losses.sample_llm_by_gap(logits, tensor([[1.0, 0.5, 0], [0.7, 0.7, nan]]))
    assert loss.item() == pytest.approx((1.5 * log(1 + exp(-1)) + 0.5 * log(2)) / 2)
    loss.backward()
    assert not logits.grad[1].any()


@given(st.lists(st.lists(st.sampled_from([0.0, 0.5, 1.0, nan]), min_size=3, max_size=3), min_size=1, max_size=5))
def test_every_loss_has_a_finite_gradient(table):
    scores = tensor([[*row, 1.0] for row in table])
    logits = torch.linspace(-1, 1, scores.numel()).reshape(scores.shape).requires_grad_()
    by_model = (losses.sample_llm, losses.sample_llm_by_gap, losses.kl, losses.quality)
    total = sum(loss(logits, scores) for loss in by_model) + losses.sample_sample(logits, scores[:, 0].isnan())
    total.backward()
    assert total.isfinite()
    assert logits.grad.isfinite().all()
