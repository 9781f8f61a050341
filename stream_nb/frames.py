"""Reading the messages that a program passes in: strings, dicts, columns and DataFrames."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from river.utils.dataframe import into_frame

from stream_nb.content import Content, Document, join_fields
from stream_nb.inputs.columns import plain
from stream_nb.inputs.records.keys import named_value
from stream_nb.settings import ModelSettings


def is_frame(values: Any) -> bool:
    return getattr(values, "columns", None) is not None


def as_list(values: Any) -> list[Any]:
    """Turn a list, or a column of numpy, pandas or polars, into a list of Python's own values."""
    if isinstance(values, list):
        return values
    if isinstance(values, str | bytes | Mapping) or is_frame(values):
        raise TypeError(f"expected a list or a single column, got {type(values).__name__}")
    convert = getattr(values, "to_list", None) or getattr(values, "tolist", None)
    return list(convert() if convert else values)


def as_contents(values: Any, settings: ModelSettings) -> list[Content]:
    """Read many messages: a list, a column, or a DataFrame with a row for each."""
    found = _rows(values, settings) if is_frame(values) else as_list(values)
    if set(map(type, found)) <= {str, Document}:
        return found
    return [as_content(value, settings, row) for row, value in enumerate(found)]


def as_content(value: Any, settings: ModelSettings, row: int | None = None) -> Content:
    """Read one message: a text, or a record from which the model's fields and facts are taken.

    >>> settings = ModelSettings.of(text_fields=["body"], facts=["user.tier"])
    >>> as_content({"id": 7, "body": "Lost bag", "user": {"tier": "gold"}}, settings)
    Document(text='Lost bag', headers='user.tier=gold')
    """
    if isinstance(value, str | Document):
        return value
    where = "" if row is None else f" in row {row}"
    if is_missing(value):
        raise (ValueError if where else TypeError)(f"the text{where} is missing")
    if not hasattr(value, "keys"):
        raise TypeError(f"expected text as a str, a Document or a dict, got {type(value).__name__}")
    record = {str(name): field for name, field in dict(value).items()}
    names = settings.text_fields or [_only_text(list(record), settings)]
    texts = [named_value(record, record, name) for name in names]
    if all(map(is_missing, texts)):
        texts = [record.get("text")]
        if is_missing(texts[0]):
            raise ValueError(f"the text{where} is missing: looked for {names} among {list(record)}")
    if not settings.text_fields and not settings.facts:
        return as_content(texts[0], settings, row)
    facts = {name: _as_fact(named_value(record, record, name)) for name in settings.facts}
    return join_fields(["" if is_missing(text) else str(text) for text in texts], facts)


def is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ in ("NAType", "NaTType")  # pd.NA and pd.NaT


def _as_fact(fact: Any) -> Any:
    """Convert a non-text field to a Python value. pandas reads a Parquet list as an array."""
    return None if is_missing(fact) else fact.tolist() if hasattr(fact, "tolist") else fact


def _only_text(names: list[str], settings: ModelSettings) -> str:
    """Choose the field to read when the model names none."""
    facts = {*settings.facts, *map(_top, settings.facts)}
    others = [name for name in names if name not in facts]
    if "text" not in others and len(others) != 1:
        raise TypeError(f"say which of {others} to read, as in TextClassifier(on=[…])")
    return "text" if "text" in others else others[0]


def _top(path: str) -> str:
    return path.partition(".")[0]


def _rows(native: Any, settings: ModelSettings) -> list[Any]:
    frame = into_frame(native)
    columns = {str(name): name for name in frame.columns}
    texts = settings.text_fields or [_only_text(list(columns), settings)]
    by_plain_name = {plain(name): name for name in columns}
    wanted = {}
    for path in *texts, *settings.facts:
        name = path if path in columns else _top(path)
        found = name if name in columns else by_plain_name.get(plain(name))
        if found is None:
            raise ValueError(f"there is no column {path!r}; the columns are {list(columns)}")
        wanted[name] = frame.get_column(columns[found]).to_list()
    if not settings.text_fields and not settings.facts:
        return wanted[texts[0]]
    return [dict(zip(wanted, row, strict=True)) for row in zip(*wanted.values(), strict=True)]
