"""An online Naive Bayes text classifier. Start with `TextClassifier`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_nb.cascade import Cascade
    from stream_nb.classifier import TextClassifier
    from stream_nb.content import Document
    from stream_nb.inputs.records.messages import read_message

__all__ = ["Cascade", "Document", "TextClassifier", "read_message"]

# Imported on first use, so that `stream-nb --help` does not wait for numba.
_HOMES = {
    "Cascade": "cascade",
    "TextClassifier": "classifier",
    "Document": "content",
    "read_message": "inputs.records.messages",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stream_nb' has no attribute {name!r}")
    return getattr(import_module(f"stream_nb.{_HOMES[name]}"), name)
