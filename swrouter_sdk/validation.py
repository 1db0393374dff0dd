"""Pydantic's findings, reworded as errors that name the field and the fix."""

from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from swrouter_sdk.errors import ConfigError


class Settings(BaseModel):
    """Immutable settings with no unknown keys. No error repeats a value, since it might be a key."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False, defer_build=True
    )

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise ConfigError(describe(error, type(self))) from None

    # Nested settings are validated by their parent, which knows the whole path to a faulty field.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]


def describe(error: ValidationError, model: type[BaseModel]) -> str:
    lines = []
    for fault in error.errors():
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
        if fault["type"] == "extra_forbidden":
            text = f"unknown key. {suggest(str(fault['loc'][-1]), _keys(model, fault['loc'][:-1]))}"
        elif fault["type"] == "missing":
            text = "is required. Add it."
        else:
            text = fault["msg"].removeprefix("Value error, ")
        lines.append(f"{path}: {text}" if path else text)
    return "\n".join(lines)


def suggest(word: str, choices: list[str]) -> str:
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(choices)}."


def _keys(model: type[BaseModel], path: tuple[int | str, ...]) -> list[str]:
    for step in path:
        if isinstance(step, str):
            annotation = model.model_fields[step].annotation
            kinds = (annotation, *get_args(annotation))
            model = next(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel))
    return [name for name, field in model.model_fields.items() if not field.exclude]
