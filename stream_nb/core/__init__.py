"""The compiled model. Other packages use only the names below, `stored` and `regression`.

`model` has `featurizer` turn a message into bytes, and passes those to `steps`. That compiled code
runs `tokenizer` and `features`, and then `scoring` to score the message or `counts` to learn it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_nb.core.batch import Results, Step, Steps, in_order

if TYPE_CHECKING:
    from stream_nb.core.model import Model

__all__ = ["Model", "Results", "Step", "Steps", "in_order"]


def __getattr__(name: str) -> Any:
    """Import `Model` on first use, since it imports numba, which is slow to load."""
    if name != "Model":
        raise AttributeError(f"module 'stream_nb.core' has no attribute {name!r}")
    return import_module("stream_nb.core.model").Model
