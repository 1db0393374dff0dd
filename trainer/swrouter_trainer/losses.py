"""The losses. `cosines`, `logits` and `scores` have a row for each prompt and a column for each model.

A missing score is NaN, and counts in no loss.
"""

import torch
from torch import Tensor
from torch.nn import functional

_EXCLUDED = -1e4


def sample_llm(cosines: Tensor, scores: Tensor, k: int = 3) -> Tensor:
    """The published loss, -log(P+ / (P+ + P-)), over the `k` best and worst models. Ties fall at random."""
    scored = (~scores.isnan()).sum(dim=1, keepdim=True)
    size = (scored // 2).clamp(max=k)
    shuffle = torch.rand_like(scores).argsort(dim=1)
    order = shuffle.gather(1, (-scores).nan_to_num(torch.inf).gather(1, shuffle).argsort(dim=1, stable=True))
    rank = order.argsort(dim=1)
    return _contrast(cosines, rank < size, (rank >= scored - size) & (rank < scored))


def sample_llm_by_gap(logits: Tensor, scores: Tensor) -> Tensor:
    """The same loss for every pair of models, weighed by their gap in score, so that a tie teaches nothing."""
    gaps = (scores[:, :, None] - scores[:, None, :]).nan_to_num(0).clamp(min=0)
    losses = functional.softplus(logits[:, None, :] - logits[:, :, None])
    return (gaps * losses).sum() / gaps.sum().clamp(min=1e-9)


def sample_sample(vectors: Tensor, groups: Tensor, negatives: int = 3) -> Tensor:
    """The published loss, -log(Q+ / (Q+ + Q-)), with each prompt's partners drawn from its batch."""
    same = groups[:, None] == groups[None, :]
    others = same & ~torch.eye(len(groups), dtype=torch.bool, device=groups.device)
    return _contrast(vectors @ vectors.T, _draw(others, 1), _draw(~same, negatives))


def kl(logits: Tensor, scores: Tensor) -> Tensor:
    """ZOOTER's loss: the divergence of the router's distribution from the softmax of the scores."""
    target = scores.nan_to_num(_EXCLUDED).softmax(dim=1)
    predicted = logits.masked_fill(scores.isnan(), _EXCLUDED).log_softmax(dim=1)
    return functional.kl_div(predicted, target, reduction="batchmean")


def quality(logits: Tensor, scores: Tensor) -> Tensor:
    """Contrasts say only which model is better. This says how good, which trading against cost needs."""
    scored = ~scores.isnan()
    return functional.binary_cross_entropy_with_logits(logits[scored], scores[scored])


def _contrast(similarities: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    usable = positive.any(dim=1) & negative.any(dim=1)
    both, good = (similarities.masked_fill(~mask, _EXCLUDED).logsumexp(1) for mask in (positive | negative, positive))
    return ((both - good) * usable).sum() / usable.sum().clamp(min=1)


def _draw(allowed: Tensor, count: int) -> Tensor:
    """Up to `count` of each row's allowed entries, at random."""
    drawn = (torch.rand(allowed.shape, device=allowed.device) + allowed).topk(min(count, len(allowed))).indices
    return torch.zeros_like(allowed).scatter(1, drawn, True) & allowed
