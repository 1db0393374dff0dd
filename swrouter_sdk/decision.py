"""From scores to a ranking of the models that can take the request."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from swrouter_sdk.errors import ContextOverflowError, InvalidRequestError, NoCapableModelError
from swrouter_sdk.member import Member
from swrouter_sdk.request import features_needed
from swrouter_sdk.scoring import Scores, relative_prices
from swrouter_sdk.selection import Selection
from swrouter_sdk.validation import suggest

_NEAR_TIE = 0.02
"""Description matches closer than this say nothing about which model is better."""
_CLEARLY_BETTER = {True: 0.05, False: 0.1}
"""The lead that takes a follow-up from its model, in predicted quality and in description match."""
_FOLLOW_UP_INFLUENCE = 0.3


@dataclass(frozen=True)
class Decision:
    model: str
    scores: Mapping[str, float]
    selection: Selection
    reason: str
    ranking: tuple[str, ...]
    """The models that can take the request, in the order in which they are tried."""
    ruled_out: Mapping[str, str]
    """The other models, each with the cause."""
    seconds: float
    """The time that the window and routing took."""

    def to_dict(self) -> dict[str, Any]:
        """The decision as JSON-ready data, with no message text."""
        return {
            "model": self.model,
            "reason": self.reason,
            "scores": dict(self.scores),
            "ranking": list(self.ranking),
            "ruled_out": dict(self.ruled_out),
            "kept": self.selection.kept,
            "kept_reasons": [kept.reason for kept in self.selection.turns],
            "routing_ms": round(self.seconds * 1000, 3),
        }


def rule_out(
    members: Mapping[str, Member], selection: Selection, options: Mapping[str, Any], allow: Collection[str] | None
) -> tuple[dict[str, Selection], dict[str, str]]:
    """Split the pool into models that can take the request, each with what it would get, and those that cannot."""
    if allow is not None:
        if isinstance(allow, str) or not allow:
            raise InvalidRequestError("allow must be a list with at least one model's name.")
        for name in allow:
            if name not in members:
                raise InvalidRequestError(f"The pool has no model {name!r}. {suggest(str(name), list(members))}")
    features = features_needed(selection, options)
    capable, ruled_out, overflowed = {}, {}, False
    for name, member in members.items():
        if allow is not None and name not in allow:
            ruled_out[name] = "not in allow"
        elif feature := member.obstacle(features):
            ruled_out[name] = f"cannot take {feature}"
        else:
            try:
                capable[name] = member.fit(selection, options)
            except ContextOverflowError:
                ruled_out[name] = f"the request does not fit its context of {member.context_window:,} tokens"
                overflowed = True
    if capable:
        return capable, ruled_out
    causes = "; ".join(f"{name}: {cause}" for name, cause in ruled_out.items())
    if overflowed:
        raise ContextOverflowError(
            f"No model can take this request ({causes}). Shorten it, lower max_tokens, or set the endpoint's "
            "tokenizer, since the default count errs high."
        )
    raise NoCapableModelError(f"No model can take this request ({causes}). Add or allow a model that can.")


def rank(
    pool: Mapping[str, Member],
    capable: Collection[str],
    scores: Scores,
    selection: Selection,
    cost_weight: float,
    previous_model: str | None,
) -> tuple[list[str], str]:
    """Order the capable models, best first, and say why the first is first."""
    costs = dict.fromkeys(pool, 0.0)
    if cost_weight and len(capable) > 1:
        costs.update(scores.costs or relative_prices([member.endpoint for member in pool.values()], selection))
    weight = cost_weight if scores.calibrated else 0
    utility = {name: scores.by_name[name] - weight * costs[name] for name in capable}
    ranking = sorted(utility, key=lambda name: -utility[name])
    best = utility[ranking[0]]
    reason = f"best {scores.basis}{' for its cost' if weight else ''}"
    tied = [name for name in utility if utility[name] >= best - _NEAR_TIE]
    if len(ranking) == 1:
        reason = "the only model that can take the request"
    elif len(tied) > 1 and not scores.calibrated:
        ranking[: len(tied)] = sorted(tied, key=costs.__getitem__)
        cause = "no model stands out" if any(utility.values()) else scores.basis
        reason = f"{'lowest price' if cost_weight else 'pool order'}: {cause}"

    if previous_model is not None and previous_model in ranking[1:]:
        close = best - utility[previous_model] < _CLEARLY_BETTER[scores.calibrated]
        follow_up = any(kept.influence >= _FOLLOW_UP_INFLUENCE for kept in selection.turns)
        in_tool_loop = selection.conversation.in_tool_loop
        if in_tool_loop or (follow_up and close):
            ranking.sort(key=lambda name: name != previous_model)
            reason = f"a {'tool loop' if in_tool_loop else 'follow-up'} stays on its model"

    first = ranking[0]
    ranking.sort(key=lambda name: pool[name].health.cooling)
    return ranking, reason if ranking[0] == first else f"next best: {first} is cooling down after a failure"
