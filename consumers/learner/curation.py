"""What each request makes of the ledger, as changes to be written one by one as they come.

A learner may die in the middle of any, and the next starts it again. So each is written such that
doing it twice changes nothing more.
"""

from collections.abc import Iterable, Iterator

from consumers.journal import DROPPED, Body, Change, Erased, Example, Renamed, Vote
from consumers.learner.ledger import Ledger
from stream_nb.labels import fold_label

Edits = Iterator[Change | Renamed | Erased]


def rolled_back(ledger: Ledger, history: Iterable[Body]) -> Edits:
    """Everything as it was before some history, except that what is erased stays so."""
    seen: set[object] = set()
    for body in history:
        if isinstance(body, Change) and body[:2] not in seen:
            seen.add(body[:2])
            if not ledger.is_erased(body.id):
                yield body._replace(before=ledger.of(body.id).get(body.source), after=body.before)
        elif isinstance(body, Renamed) and body.name not in seen:
            seen.add(body.name)
            yield from _renamed(ledger, body.name, body.before)


def without_labeller(ledger: Ledger, name: str) -> Edits:
    folded = fold_label(name)
    for id, source, example in ledger.all('("by" IS NOT NULL OR earlier IS NOT NULL)'):
        votes = list(example.votes)
        others = [vote for vote in votes if vote.by is None or fold_label(vote.by) != folded]
        if others != votes:
            after = example.with_votes(*others) if others else None
            if after and after.vote != example.vote:
                after = after._replace(waiting_since=None, record=None)
            yield Change(id, source, example, after)


def relabelled(ledger: Ledger, old: str, new: str | None) -> Edits:
    """A class under another name, or dropped. Later feedback under the old name follows it."""
    folded = fold_label(old)
    meant = DROPPED if new is None else new
    for name, its_class in list(ledger.renamed.items()):
        if name == fold_label(meant):
            yield from _renamed(ledger, name, None)
        elif fold_label(its_class) == folded:
            yield from _renamed(ledger, name, meant)
    if fold_label(meant) == folded:
        return
    yield from _renamed(ledger, folded, meant)

    def label(was: str | None) -> str | None:
        return new if was is not None and fold_label(was) == folded else was

    def vote(was: Vote) -> Vote:
        return was._replace(label=label(was.label))

    for id, source, example in ledger.all():
        labels = example.predicted, *(its.label for its in example.votes)
        if any(label(was) != was for was in labels):
            after = example.with_votes(*map(vote, example.votes))
            predicted = label(example.predicted) or example.predicted
            yield Change(id, source, example, after._replace(predicted=predicted))


def erased(ledger: Ledger, hashes: list[str]) -> Edits:
    if new := sorted(set(hashes) - ledger.erased):
        yield Erased(hashes=new)
    for id, source, example in ledger.all():
        if ledger.is_erased(id):
            yield Change(id, source, example, None)


def given_up(example: Example) -> Example | None:
    """What is left once waiting feedback is dropped: any retraction that it had superseded."""
    retractions = [vote for vote in example.earlier if vote.label is None]
    if not retractions:
        return None
    left = example.with_votes(*retractions)
    return left._replace(waiting_since=None, record=None)


def _renamed(ledger: Ledger, name: str, meant: str | None) -> Edits:
    if ledger.renamed.get(name) != meant:
        yield Renamed(name=name, before=ledger.renamed.get(name), after=meant)
