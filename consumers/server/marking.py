"""A verdict on a mail in SpamAssassin's terms, and the mail with that verdict in its headers."""

import math
import re
from importlib.metadata import version
from typing import NamedTuple

from stream_nb.core import Results
from stream_nb.labels import fold_label
from stream_nb.settings import ModelSettings

DEFAULT_THRESHOLD = 0.95
REQUIRED = 5.0  # the score at which a mail is spam, as mail servers' rules expect

_VERSION = version("stream-nb")
_END_OF_HEADERS = re.compile(rb"(?:\A|\n)\r?\n")
_SPAM_HEADER = re.compile(
    rb"^x-spam-[^:\n]*+:.*+\n?(?:[ \t].*+\n?)*+", re.IGNORECASE | re.MULTILINE
)
_MBOX_LINE = re.compile(rb"(?:From (?![ \t]*+:).*+\n)?")


class Verdict(NamedTuple):
    """The judgement of one mail, as SpamAssassin would report it."""

    symbol: str  # shown where SpamAssassin lists the rules that matched
    description: str
    score: float = 0.0

    @property
    def is_spam(self) -> bool:
        return self.score >= REQUIRED


def verdict_of(
    results: Results, settings: ModelSettings, spam: str, reported: list[str]
) -> Verdict:
    """Judge a mail. The labels that its recipient has `reported` for its sender overrule the model.

    Losing good mail is worse than seeing spam. So the reports make a mail spam only if they all
    say spam, but make it good if most say good.
    """
    verdict = _models_verdict(results, settings, spam)
    as_spam = sum(fold_label(label) == spam for label in reported)
    if reported and as_spam == len(reported) and not verdict.is_spam:
        return Verdict("STREAM_NB_USER_SPAM", "this user reported the sender as spam", REQUIRED)
    if 2 * as_spam < len(reported) and verdict.is_spam:
        return Verdict("STREAM_NB_USER_HAM", "this user reported the sender as good")
    return verdict


def _models_verdict(results: Results, settings: ModelSettings, spam: str) -> Verdict:
    """Score a mail by the log-odds of spam, shifted to put the threshold at 5."""
    classes = list(map(fold_label, results.labels))
    if len(classes) < 2 or spam not in classes:
        return Verdict(
            "STREAM_NB_UNTRAINED", f"the model needs examples of {spam} and of good mail"
        )
    if results.no_evidence[0]:
        return Verdict("STREAM_NB_NO_EVIDENCE", "the model knows nothing in this mail")
    thresholds = settings.following(settings.thresholds)
    threshold = max(thresholds.get(spam, DEFAULT_THRESHOLD), settings.min_confidence, 0.5)
    probability = float(results.probabilities[0, classes.index(spam)])
    score = round(REQUIRED + _log_odds(probability) - _log_odds(threshold), 1)
    description = f"the probability of spam is {probability:.4f}, against {threshold:g}"
    if probability >= threshold:
        return Verdict("STREAM_NB_SPAM", description, score)
    return Verdict("STREAM_NB_HAM", description, min(score, REQUIRED - 0.1))


def _log_odds(probability: float) -> float:
    probability = min(max(probability, 1e-9), 1 - 1e-9)
    return math.log(probability / (1 - probability))


def marked(mail: bytes, verdict: Verdict) -> tuple[bytes, bytes]:
    """Return the headers, with ours in place of any `X-Spam-*`, and the unchanged body."""
    end = blank.end() if (blank := _END_OF_HEADERS.search(mail)) else len(mail)
    start = envelope.end() if (envelope := _MBOX_LINE.match(mail)) else 0
    theirs = mail[start:end]
    newline = "\r\n" if theirs.partition(b"\n")[0].endswith(b"\r") else "\n"
    ours = [
        *["X-Spam-Flag: YES"] * verdict.is_spam,
        f"X-Spam-Level: {'*' * int(verdict.score)}",
        f"X-Spam-Status: {'Yes' if verdict.is_spam else 'No'}, score={verdict.score:.1f} "
        f"required={REQUIRED} tests={verdict.symbol} autolearn=disabled version={_VERSION}",
        "X-Spam-Checker-Version: stream-nb",
        "",
    ]
    return mail[:start] + newline.join(ours).encode() + _SPAM_HEADER.sub(b"", theirs), mail[end:]


def report(verdict: Verdict) -> bytes:
    return (
        f"Content analysis details:   ({verdict.score:.1f} points, {REQUIRED} required)\n\n"
        f"{verdict.score:4.1f} {verdict.symbol:<22} {verdict.description}\n"
    ).encode()
