"""The `swrouter-train` command and its Python API. Each name is imported at first use, so `--help` is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from swrouter_trainer.adding import add_models
    from swrouter_trainer.building import abuild, build
    from swrouter_trainer.errors import DataError
    from swrouter_trainer.evaluation import evaluate
    from swrouter_trainer.fitting import fit
    from swrouter_trainer.pipeline import run
    from swrouter_trainer.publishing import push
    from swrouter_trainer.rows import Row, read_rows, write_rows

__all__ = [
    "DataError",
    "Row",
    "abuild",
    "add_models",
    "build",
    "evaluate",
    "fit",
    "push",
    "read_rows",
    "run",
    "write_rows",
]

_LIGHT = {"abuild": "building", "build": "building", "DataError": "errors"}
_LIGHT |= dict.fromkeys(("Row", "read_rows", "write_rows"), "rows")
_TRAINING = {
    "add_models": "adding",
    "evaluate": "evaluation",
    "fit": "fitting",
    "push": "publishing",
    "run": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _TRAINING:
        from swrouter_sdk.errors import require_extra

        require_extra("train", "accelerate", "jinja2", "matplotlib", "sklearn", "torch")
    return getattr(import_module(f"{__name__}.{(_LIGHT | _TRAINING)[name]}"), name)
