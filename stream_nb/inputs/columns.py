"""Find which column of a table, or key of a JSON object, holds the text, the label and the id.

Those three are called roles. A name that the user gave is tried first, then the role's own name
("our name"), and last the "usual names" in datasets, such as `tweet` or `sentiment`.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from stream_nb.errors import BadRecord

Role = Literal["text", "label", "id"]

_MESSAGE_NAMES = "text|fulltext|tweet|message|body|content|sentence|sms|utterance"
# For each role, patterns in order of preference. `v1` and `v2` are from Kaggle's SMS collection.
_USUAL_NAMES = {
    "text": [
        "text",
        f"{_MESSAGE_NAMES}|review|comment|description|email|v2",
        "(?!label).*((?<!con)text|body|(?<!re)tweet|message|content|(?<!p)review|comment)",
    ],
    "label": [
        "label",
        "labels|class|sentiment|category|target|polarity|spam|isspam|emotion|stance|intent|v1",
        ".*(label|sentiment|class)",
    ],
    "id": ["id", "idstr", "tweetid", "messageid"],
}
WRAPPER_NAMES = frozenset({"data", "results", "items", "records", "rows"})  # keys that hold records
_MAX_NAME_WORDS = 4
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{1,2}|[^\s\d]*?[^\W\d_]\S*")
_SAMPLE_CHARS = 300
_SENTENCE_WORDS = 3
_FEWEST_ROWS = 5  # with fewer rows, short cells are no proof that a column is not the text
_FEWEST_WORDS = 1.5  # a column of text has at least this many words in an average cell


class Wanted(NamedTuple):
    """The column names that the user gave, and which names to try if the input lacks them."""

    names: tuple[str, ...] = ()
    otherwise: Literal["nothing", "our name", "usual names"] = "usual names"
    # For a model from before tokenizer 3, which learned HTML as written and mail's hidden text.
    is_legacy: bool = False


class Fields(NamedTuple):
    """What to take from each record or row."""

    text: Wanted = Wanted()
    label: Wanted = Wanted()
    id: Wanted = Wanted()
    facts: Wanted = Wanted()


def plain(name: str) -> str:
    """Return the form in which names are compared.

    >>> plain("Tweet Text") == plain("tweet_text") == plain("TweetText")
    True
    """
    return re.sub(r"[\s_-]+", "", name.casefold())


@lru_cache(maxsize=256)
def position_of(names: tuple[str, ...], asked: str) -> int | None:
    """Return the index in `names` of `asked`, which is a name or a position counted from 1."""
    if asked.isdecimal():
        return int(asked) - 1 if 0 < int(asked) <= len(names) else None
    if asked in names:
        return names.index(asked)
    wanted = plain(asked)
    return next((at for at, name in enumerate(names) if plain(name) == wanted), None)


@lru_cache(maxsize=256)
def candidates(names: tuple[str, ...], role: Role, wanted: Wanted) -> list[list[int]]:
    """For each usual name pattern of `role`, best first, list the positions of matching columns."""
    patterns = _USUAL_NAMES[role][: {"nothing": 0, "our name": 1}.get(wanted.otherwise)]
    short = {at: plain(name) for at, name in enumerate(names) if _is_name(name)}
    return [[at for at in short if re.fullmatch(pattern, short[at])] for pattern in patterns]


def guess(
    names: tuple[str, ...],
    role: Role,
    wanted: Wanted,
    fits: Callable[[int], bool],
    sample: Callable[[int], object],
) -> int | None:
    """Find the column of the text, label or id. Raise if several could be the text or label."""
    for preference, group in enumerate(candidates(names, role, wanted)):
        fitting = list(filter(fits, group)) if preference else group
        if len(fitting) > 1 and preference and role != "id":
            shown = " or ".join(_with_sample(names[at], sample(at)) for at in fitting[:5])
            raise BadRecord(f"no_{role}", f"the {role} could be {shown}")
        if fitting:
            return fitting[0]
    return None


def _with_sample(name: str, value: object) -> str:
    return f"{name!r} ({str(value)[:40]!r})"


def is_note(name: str) -> bool:
    """Tell whether a column of this name could hold a labeller's note instead of the message.

    >>> is_note("review"), is_note("tweet_text")
    (True, False)
    """
    return not re.fullmatch(f"(?:{_MESSAGE_NAMES})+", plain(name))


def check_is_note(name: str, value: object) -> None:
    """Raise if a feedback column, such as `review`, could be either a note or the message."""
    if str(value or "").strip() and not plain(name).endswith("comment"):
        raise BadRecord(
            "no_text",
            f"{_with_sample(name, value)} could be the message (give --text-column {name!r}) "
            "or the labeller's note (give --set input.text_path=text)",
        )


class ColumnSample:
    """A file's first rows, used to check that a column with a likely name really holds text."""

    def __init__(self, names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self.names = tuple(names)
        self._columns = [
            [row[at][:_SAMPLE_CHARS].strip() if at < len(row) else "" for row in rows]
            for at in range(len(names))
        ]

    def value(self, at: int) -> str:
        return next(filter(None, self._columns[at]), "")

    def texts(self, label_at: int | None, words: float = _SENTENCE_WORDS) -> list[int]:
        """Return the columns that average at least `words` words, and do not restate the label."""
        return [
            at
            for at in range(len(self.names))
            if self._mean_words(at) >= words and not self._copies(at, label_at)
        ]

    def could_be_text(self, at: int, label_at: int | None) -> bool:
        """Tell whether a column could be the text, given what the other columns hold."""
        if len(self._columns[at]) >= _FEWEST_ROWS and (
            texts := self.texts(label_at, _FEWEST_WORDS)
        ):
            return at in texts
        return not self._copies(at, label_at) or (
            at != label_at and self._mean_words(at) >= _FEWEST_WORDS
        )

    def check_guess(self, at: int | None, label_at: int | None) -> None:
        """Refuse a guessed text column if there is none, or if its cells do not look like text."""
        if at is None:
            is_wrong = True
        elif plain(self.names[at]) == "text":
            is_short_copy = self._copies(at, label_at) and self._mean_words(at) < _SENTENCE_WORDS
            is_wrong = is_short_copy and bool(self.texts(label_at))
        else:
            is_wrong = not self.could_be_text(at, label_at)
        if is_wrong:
            texts = self.texts(label_at, _FEWEST_WORDS)[:5]
            likely = " or ".join(_with_sample(self.names[at], self.value(at)) for at in texts)
            advice = f"; it may be {likely}" if likely else ""
            raise BadRecord("no_text", f"no column with a usual name holds the text{advice}")

    def _mean_words(self, at: int) -> float:
        cells = list(filter(None, self._columns[at]))
        return sum(len(_WORD.findall(cell)) for cell in cells) / max(len(cells), 1)

    def _copies(self, at: int, label_at: int | None) -> bool:
        """Tell whether a column restates the label column, e.g. as "spam"/"ham" beside 1/0."""
        if label_at is None:
            return False
        cells, labels = self._columns[at], self._columns[label_at]
        pairs = set(zip(cells, labels, strict=True))
        one_to_one = len(pairs) == len(set(cells)) == len(set(labels))
        return cells == labels or (one_to_one and len(pairs) <= 0.8 * len(cells))


def _is_name(cell: str) -> bool:
    return len(cell) < 60 and len(cell.split()) <= _MAX_NAME_WORDS
