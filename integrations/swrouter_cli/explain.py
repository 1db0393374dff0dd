"""`swrouter explain`."""

import json
from collections.abc import Iterator
from pathlib import Path

from swrouter_cli import terminal
from swrouter_sdk import Decision, SWRouter
from swrouter_sdk.conversation import Conversation, parse
from swrouter_sdk.errors import InvalidRequestError


def read_messages(path: Path) -> Conversation:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {path}: {error.strerror}.") from error
    except (RecursionError, ValueError) as error:
        raise InvalidRequestError(f"{path} is not one JSON document: {error}.") from error
    return parse(data.get("messages", data) if isinstance(data, dict) else data)


def show(router: SWRouter, conversation: Conversation, *, as_json: bool) -> None:
    decisions = enumerate(_replay(router, conversation))
    if as_json:
        print(json.dumps([{"turn": turn, **decision.to_dict()} for turn, decision in decisions], indent=2))
        return
    for turn, decision in decisions:
        selection = decision.selection
        scores = ", ".join(f"{name} {score:.2f}" for name, score in decision.scores.items())
        lines = [f"  model      {decision.model} ({decision.reason})", f"  scores     {scores}"]
        lines += [f"  ruled out  {name}: {cause}" for name, cause in decision.ruled_out.items()]
        lines += [f"  kept       turn {kept}: {reason}" for kept, reason in selection.reasons.items()]
        if dropped := turn - len(selection.kept):
            lines.append(f"  dropped    {dropped} of {turn} earlier turns")
        terminal.show(f"Turn {turn}: {terminal.excerpt(conversation.questions[turn])}", style="bold")
        terminal.show("\n".join(lines))


def _replay(router: SWRouter, conversation: Conversation) -> Iterator[Decision]:
    previous_model = None
    for start in conversation.starts:
        decision = router.route(conversation.messages[: start + 1], previous_model=previous_model)
        previous_model = decision.model
        yield decision
