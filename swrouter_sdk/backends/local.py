"""A transformers model in this process. It reads text only, so it never opens a path or URL in a message."""

import json
import re
import threading
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jinja2
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TextIteratorStreamer

from swrouter_sdk.backends.base import Backend, Body, Delta, Usage
from swrouter_sdk.conversation import Message, parts_of, text_of
from swrouter_sdk.failures import EndpointFailure

_DEFAULT_MAX_TOKENS = 1024
_OPTIONS = {"model", "messages", "stream", "max_tokens", "temperature", "top_p", "top_k", "repetition_penalty"}
_OPTIONS |= {"stop", "seed", "tools", "tool_choice", "parallel_tool_calls", "user", "metadata", "store"}
_TOOL_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class LocalBackend(Backend):
    """Loads the model at its first call, and answers one request at a time."""

    def __init__(self, model: str) -> None:
        self._name = model
        self._model: Any = None
        self._tokenizer: Any = None
        self._loading = threading.Lock()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="swrouter-local")

    def context_window(self) -> int | None:
        self._load()
        return getattr(self._model.config, "max_position_embeddings", None)

    def generate(self, body: Body) -> Generator[Delta, None, None]:
        if unknown := sorted(key for key, value in body.items() if value and key not in _OPTIONS):
            raise EndpointFailure("unsupported", f"a local model does not support {', '.join(unknown)}")
        limit = self.context_window()
        tools = None if body.get("tool_choice") == "none" else body.get("tools")
        prompt = self._prompt(body["messages"], tools)
        room = body.get("max_tokens") or _DEFAULT_MAX_TOKENS
        if limit and (room := min(room, limit - len(prompt))) < 1:
            raise EndpointFailure("overflow", f"the context length is {limit}, but the prompt has {len(prompt)} tokens")
        stop = body.get("stop") or []
        stop = [stop] if isinstance(stop, str) else stop
        pieces = TextIteratorStreamer(self._tokenizer, skip_prompt=True, skip_special_tokens=True)
        cancelled = threading.Event()
        work = self._worker.submit(self._run, prompt, body, room, pieces, cancelled)
        try:
            if tools:
                yield _read_tool_calls("".join(_until(stop, pieces, cancelled)))
            else:
                yield from map(Delta, _until(stop, pieces, cancelled))
            written = _result(work)
            cut = len(written) == room and written[-1] != self._tokenizer.eos_token_id and not cancelled.is_set()
            yield Delta(finish_reason="length" if cut else "stop", usage=Usage(len(prompt), len(written)))
        finally:
            cancelled.set()
            work.cancel()

    def _load(self) -> None:
        with self._loading:
            if self._model is not None:
                return
            device = torch.accelerator.current_accelerator(check_available=True)
            try:
                self._tokenizer = AutoTokenizer.from_pretrained(self._name, trust_remote_code=False)
                model: Any = AutoModelForCausalLM.from_pretrained(
                    self._name, dtype="auto" if device else torch.float32, trust_remote_code=False
                )
                self._model = model.to(device or "cpu")
            except (OSError, RuntimeError, ValueError) as error:
                raise EndpointFailure("not_found", f"cannot load {self._name}: {error}") from error

    def _prompt(self, messages: list[Message], tools: Any) -> list[int]:
        if any(part["type"] != "text" for message in messages for part in parts_of(message)):
            raise EndpointFailure("unsupported", "a local model reads text only")
        if tools and "<tool_call>" not in str(self._tokenizer.chat_template):
            raise EndpointFailure("unsupported", "its chat template has no <tool_call> format for tools")
        try:
            plain = [_with_parsed_arguments({**message, "content": text_of(message)}) for message in messages]
            ids: list[int] = self._tokenizer.apply_chat_template(
                self._defuse(plain), tools=self._defuse(tools), add_generation_prompt=True, return_dict=False
            )
        except jinja2.TemplateError as error:
            raise EndpointFailure("template", str(error)) from error
        except (KeyError, TypeError, ValueError) as error:
            raise EndpointFailure("unsupported", f"its chat template cannot render this request: {error}") from error
        return ids

    def _defuse(self, value: Any) -> Any:
        """Break up control tokens such as <|im_end|>, so that a user's text cannot start a turn of its own."""
        if isinstance(value, dict):
            return {key: self._defuse(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._defuse(item) for item in value]
        if isinstance(value, str):
            value = value.encode(errors="replace").decode()
            for token in self._tokenizer.added_tokens_decoder.values():
                if token.special:
                    value = value.replace(token.content, f"{token.content[0]}\u200b{token.content[1:]}")
        return value

    def _run(self, prompt: list[int], body: Body, room: int, pieces: Any, cancelled: threading.Event) -> list[int]:
        options = {key: body[key] for key in ("repetition_penalty",) if key in body}
        if "temperature" in body:
            options["do_sample"] = body["temperature"] > 0
        if options.get("do_sample", self._model.generation_config.do_sample):
            options |= {key: body[key] for key in ("temperature", "top_p", "top_k") if key in body}
        try:
            if "seed" in body:
                torch.manual_seed(body["seed"])
            ids = torch.tensor([prompt], device=self._model.device)
            output = self._model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=room,
                streamer=pieces,
                stopping_criteria=[lambda *_, **__: cancelled.is_set()],
                **options,
            )
        except BaseException:
            pieces.end()
            raise
        written: list[int] = output[0, len(prompt) :].tolist()
        return written


def _result(work: Future[list[int]]) -> list[int]:
    try:
        return work.result()
    except (RuntimeError, TypeError, ValueError) as error:
        raise EndpointFailure("server", f"generation failed: {error}") from error


def _until(stops: list[str], pieces: Iterable[str], cancelled: threading.Event) -> Iterator[str]:
    """Pass text on up to the first stop string, holding back what might be the start of one."""
    held, reach = "", max(map(len, stops), default=1) - 1
    for piece in pieces:
        held += piece
        if found := [held.index(stop) for stop in stops if stop and stop in held]:
            cancelled.set()
            held = held[: min(found)]
            break
        if (safe := len(held) - max(reach, 0)) > 0:
            yield held[:safe]
            held = held[safe:]
    yield held


def _with_parsed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Chat templates take a call's arguments as a mapping, where OpenAI's format has a JSON string."""
    calls = [
        {**call, "function": {**call["function"], "arguments": json.loads(call["function"]["arguments"] or "{}")}}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls} if calls else message


def _read_tool_calls(text: str) -> Delta:
    try:
        functions = [
            {"name": call["name"], "arguments": json.dumps(call.get("arguments", {}), ensure_ascii=False)}
            for call in map(json.loads, _TOOL_CALL.findall(text))
        ]
    except (KeyError, TypeError, ValueError):
        raise EndpointFailure("unsupported", "the model wrote a malformed tool call") from None
    calls = [{"index": index, "function": function} for index, function in enumerate(functions)]
    return Delta(_TOOL_CALL.sub("", text).strip(), tool_calls=calls)
