"""Separates the `<think>` block that opens some models' replies from the answer."""

_OPEN, _CLOSE = "<think>", "</think>"


def without_reasoning(text: str) -> str:
    # Only a leading block is reasoning: an answer may well mention the tag.
    if _OPEN in text[:32] and text.lstrip().startswith(_OPEN):
        return text.partition(_CLOSE)[2].lstrip()
    return text


class ReasoningSplitter:
    """Does the same for a stream, whose pieces may cut a tag anywhere."""

    def __init__(self) -> None:
        self._state = "start"
        self._held = ""

    def feed(self, piece: str, *, last: bool = False) -> tuple[str, str]:
        """Return the reasoning and the answer text that can be released so far."""
        if self._state == "answer":
            return "", piece
        text, self._held, reasoning = self._held + piece, "", ""
        if self._state == "start":
            opening = text.lstrip()
            if opening.startswith(_OPEN):
                self._state, text = "thinking", opening.removeprefix(_OPEN)
            elif _OPEN.startswith(opening) and not last:
                self._held = text
                return "", ""
            else:
                self._state = "answer"
                return "", text
        if self._state == "thinking":
            reasoning, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif not last and (cut := reasoning.rfind("<")) >= 0 and _CLOSE.startswith(reasoning[cut:]):
                reasoning, self._held = reasoning[:cut], reasoning[cut:]
        if text := text.lstrip():
            self._state = "answer"
        return reasoning, text
