"""The journal entries that carry out `rollback`, `relabel` and `erase`.

A learner may die in the middle of a request, and the next one starts it again. So each function
changes nothing more when it is run a second time.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from consumers.journal import DROPPED, Body, Change, Erased, Renamed, Vote
from consumers.journal.ledger import Ledger
from stream_nb.labels import fold_label

Edit = Change | Renamed | Erased


def rolled_back(ledger: Ledger, history: Iterable[Body]) -> Iterator[Edit]:
    """Undo the entries in `history`, which come oldest first. What is erased stays erased."""
    seen: set[object] = set()
    for body in history:
        if isinstance(body, Change) and (body.id, body.variant) not in seen:
            seen.add((body.id, body.variant))
            if not ledger.is_erased(body.id):
                yield body._replace(before=ledger.of(body.id).get(body.variant), after=body.before)
        elif isinstance(body, Renamed) and body.name not in seen:
            seen.add(body.name)
            yield from _renamed(ledger, body.name, body.before)


def is_by(vote: Vote, name: str) -> bool:
    return vote.by is not None and fold_label(vote.by) == fold_label(name)


def without_labeller(ledger: Ledger, name: str) -> Iterator[Edit]:
    """Withdraw every vote by one labeller."""
    for id, variant, example in ledger.all("""instr(rest, '"by":')"""):
        others = [vote for vote in example.votes if not is_by(vote, name)]
        if len(others) < len(example.votes):
            yield Change(id, variant, example, example.with_votes(others))


def relabelled(ledger: Ledger, old: str, new: str | None) -> Iterator[Edit]:
    """Rename a class in stored labels and in later feedback. If `new` is None, drop the class."""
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

    def is_old(label: str | None) -> bool:
        return label is not None and fold_label(label) == folded

    def moved(votes: Iterable[Vote]) -> Iterator[Vote]:
        for vote in votes:
            if new and is_old(vote.predicted):
                vote = replace(vote, predicted=new)
            if new is None and is_old(vote.label):
                # The class is being removed, so retract this vote. Mark the retraction as made by a
                # machine, not a person, so that any later label outranks it. Drop the remaining,
                # lower-ranked votes, or one of them would become the example's label.
                yield replace(vote, label=None, machine=True, seed=False)
                return
            yield replace(vote, label=new) if is_old(vote.label) else vote

    for id, variant, example in ledger.all():
        if (votes := tuple(moved(example.votes))) != example.votes:
            yield Change(id, variant, example, example.with_votes(votes))


def erased(ledger: Ledger, hashes: list[str]) -> Iterator[Edit]:
    if new := sorted(set(hashes) - ledger.erased):
        yield Erased(hashes=new)
    for id, variant, example in ledger.all():
        if ledger.is_erased(id):
            yield Change(id, variant, example, None)


def _renamed(ledger: Ledger, name: str, meant: str | None) -> Iterator[Edit]:
    if ledger.renamed.get(name) != meant:
        yield Renamed(name=name, before=ledger.renamed.get(name), after=meant)
