"""Mapping labels, as people spell them, to a model's classes."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from stream_nb.errors import BadRecord, SettingsError

if TYPE_CHECKING:
    from stream_nb.settings import ModelSettings

log = logging.getLogger(__name__)

Label = str | int | bool

_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_FULL_STOP = re.compile(r"(?<=[^.。 ]) ?[.。]$")
# How pandas, R, SQL and spreadsheets write an empty cell. "none" is left out: it is often a class.
_MISSING = re.compile(r"nan|NaN|NAN|null|NULL|None|NA|#?N/A|n/a|<NA>|NaT|\\N")


def fold_label(label: object) -> str:
    """Return the form in which labels are compared.

    >>> {fold_label(label) for label in ["Spam", "SPAM ", "spam.", "ｓｐａｍ"]}
    {'spam'}

    pandas writes a column of integers that has a blank as floats, so these are the same too:

    >>> fold_label(1), fold_label("1.0")
    ('1', '1')
    """
    return _folded(str(label))


@lru_cache(maxsize=16384)
def _folded(label: str, keep_full_stop: bool = False) -> str:
    folded = " ".join(normalize("NFKC", label).lower().split())
    folded = folded if keep_full_stop else _FULL_STOP.sub("", folded)
    return folded[:-2] if _WHOLE_FLOAT.fullmatch(folded) else folded


def checked(label: Any) -> Label:
    """Return a label as a plain `str`, `int` or `bool`, which a model file can hold."""
    plain = label.item() if hasattr(label, "item") else label
    if not isinstance(plain, str | int):
        raise TypeError(f"expected a label as a str, int or bool, got {label!r}")
    if isinstance(plain, str) and plain.encode(errors="ignore").decode() != plain:
        raise ValueError(f"the label {plain!a} is not valid Unicode")
    return plain


def class_for(label: str, settings: ModelSettings, classes: Iterable[Label] = ()) -> Label:
    """Find the class that a label from a topic or a file means, whatever its case and spacing.

    The result takes its spelling from `classes`, or else `settings.labels`, or else `fold_label`.

    >>> from stream_nb.settings import ModelSettings
    >>> class_for("Junk.", ModelSettings(aliases={"junk": "spam"}), ["Ham", "Spam"])
    'Spam'
    """
    if (alias := _nearest(label, settings.aliases)) is not None:
        label = settings.aliases[str(alias)]
    allowed = _nearest(label, settings.labels)
    existing = _nearest(label, classes)
    if (alias, allowed, existing) == (None, None, None) and _MISSING.fullmatch(label.strip()):
        raise BadRecord(
            "no_label",
            f"{label!r} stands for a missing label; if it is a class, name it in model.labels or "
            "model.aliases",
        )
    if settings.labels and allowed is None:
        problem = f"label {label!r} is not one of {list(settings.labels)}"
        raise BadRecord("unknown_label", f"{problem}; add it to model.labels or model.aliases")
    if allowed is None:
        return fold_label(label) if existing is None else existing
    if existing is not None and _nearest(str(existing), settings.labels) == allowed:
        return existing
    return allowed


def _nearest(label: str, names: Iterable[Label]) -> Label | None:
    """Find the name that matches a label. A final full stop matters only to break a tie."""
    folded = _folded(label)
    alike = [name for name in names if _folded(str(name)) == folded]
    same = [name for name in alike if _folded(str(name), True) == _folded(label, True)]
    return (same or alike)[-1] if alike else None


def check_distinct(labels: Iterable[Label], form: Callable[[Label], str] = fold_label) -> None:
    """Refuse labels that topics and files cannot tell apart, such as `1` and `"1"`."""
    first: dict[str, Label] = {}
    for label in labels:
        if (other := first.setdefault(form(label), label)) != label:
            raise SettingsError(
                f"the classes {other!r} and {label!r} would be told apart only by their spelling; "
                "train with one form, or add the examples with `train --update`"
            )


def warn_of_unused_names(settings: ModelSettings, classes: Iterable[Label]) -> None:
    """Warn if a threshold or prior names an unknown class. It is no error, as more may come."""
    known = sorted(map(fold_label, classes))
    for name in settings.decided_labels:
        if known and not settings.labels and fold_label(name) not in [*known, *settings.renamed]:
            log.warning("the threshold or prior for %r matches none of the classes %s", name, known)


def check_class_limit(labels: Iterable[Label], settings: ModelSettings) -> None:
    if len(set(labels)) > settings.max_classes:
        raise BadRecord(
            "too_many_classes",
            f"there would be more than max_classes = {settings.max_classes} different labels; "
            "raise model.max_classes, or merge classes with model.aliases or `stream-nb relabel`",
        )
