"""The opt-in log of answered turns, as JSONL that `swrouter-train` reads."""

import hashlib
import json
import os
from io import FileIO
from pathlib import Path
from typing import Any

from swrouter_sdk import Reply
from swrouter_sdk.conversation import Conversation, text_of
from swrouter_sdk.errors import ConfigError
from swrouter_server.requests import Call
from swrouter_server.responses import Completion

_PRIVATE = 0o600


class ConversationLog:
    def __init__(self, path: Path) -> None:
        self._path = path.absolute()
        if path.exists() and not path.is_file():
            raise ConfigError(f"The conversation log {path} is not a regular file. Name one, such as turns.jsonl.")
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._open().close()
        except OSError as error:
            raise ConfigError(f"Cannot write the conversation log {path}: {error.strerror}.") from error

    def write(self, completion: Completion, call: Call, reply: Reply, conversation_id: str | None) -> None:
        """Append a whole line, or raise `OSError` and leave the file as it was."""
        import fcntl  # Not on Windows, where the rest of the server still runs.

        row: dict[str, Any] = {
            "id": completion.id,
            "conversation_id": conversation_id or _opening_hash(reply.decision.selection.conversation),
            "created": completion.created,
            "messages": [*call.messages, reply.message],
            "model": reply.model,
            "finish_reason": reply.finish_reason,
            "kept": reply.decision.selection.kept,
        }
        if call.options.get("tools"):
            row["tools"] = call.options["tools"]
        # Half of a surrogate pair, which UTF-8 cannot hold, is written as its JSON escape.
        line = f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace")
        with self._open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                line = b"\n" + line  # A killed worker's half line must not spoil this one.
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                file.truncate(size)
                raise

    def _open(self) -> FileIO:
        """Opened for each line, so that renaming the file rotates it."""
        file = FileIO(self._path, "a+", opener=lambda path, flags: os.open(path, flags, _PRIVATE))
        os.fchmod(file.fileno(), _PRIVATE)
        return file


def _opening_hash(conversation: Conversation) -> str:
    """The same for every turn of a chat, on any replica."""
    opening = [(message["role"], text_of(message)) for message in conversation.messages[: conversation.starts[0] + 1]]
    return hashlib.sha256(json.dumps(opening).encode()).hexdigest()[:32]
