"""Which class a label means."""

import logging
from collections.abc import Callable, Iterable
from typing import Any

from stream_nb.errors import BadRecord, SettingsError
from stream_nb.settings import ModelSettings, fold_label

log = logging.getLogger(__name__)

Label = str | int | bool


def checked(label: Any) -> Label:
    """A label as a plain `str`, `int` or `bool`, which a model file can hold."""
    plain = label.item() if hasattr(label, "item") else label
    if not isinstance(plain, str | int):
        raise TypeError(f"expected a label as a str, int or bool, got {label!r}")
    if isinstance(plain, str) and plain.encode(errors="ignore").decode() != plain:
        raise ValueError(f"the label {plain!a} is not valid Unicode")
    return plain


def class_for(label: str, settings: ModelSettings, classes: Iterable[Label] = ()) -> Label:
    """The class that a label from a topic or a file means, whatever its case and spacing.

    It is spelled as in `settings.labels`, or else as among `classes`, or else in lower case.
    """
    aliases = {fold_label(alias): meant for alias, meant in settings.aliases.items()}
    folded = fold_label(aliases.get(fold_label(label), label))
    allowed = {fold_label(name): name for name in settings.labels}
    if allowed and folded not in allowed:
        raise BadRecord("unknown_label", f"label {label!r} is not one of {list(settings.labels)}")
    existing = {fold_label(name): name for name in classes}
    return existing.get(folded, allowed.get(folded, folded))


def check_distinct(labels: Iterable[Label], form: Callable[[Label], str] = fold_label) -> None:
    """On the wire and in files, labels such as `1` and `"1"`, or `Spam` and `spam`, are one."""
    first: dict[str, Label] = {}
    for label in labels:
        if (other := first.setdefault(form(label), label)) != label:
            raise SettingsError(
                f"the classes {other!r} and {label!r} would be told apart only by their spelling; "
                "train with one form, or add the examples with `train --update`"
            )


def warn_of_unused_names(settings: ModelSettings, classes: Iterable[Label]) -> None:
    """No error, since the class may be still to come. With `labels` set, a typo is one."""
    known = sorted(map(fold_label, classes))
    for name in settings.decided_labels:
        if known and not settings.labels and fold_label(name) not in known:
            log.warning("the threshold or prior for %r matches none of the classes %s", name, known)


def check_class_limit(labels: Iterable[Label], settings: ModelSettings) -> None:
    if len(set(labels)) > settings.max_classes:
        raise BadRecord(
            "too_many_classes",
            f"there would be more than max_classes = {settings.max_classes} different labels",
        )
