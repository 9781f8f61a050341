"""Users' spam and ham reports, applied to each recipient's mail.

One user's junk is another's newsletter. So a user's own reports of a sender overrule the model,
and another user's spam reports do not count against that sender until a second user agrees.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing, suppress
from threading import Lock

from consumers.brokers.base import Broker, OutOfRange
from consumers.journal import Change, Compacted, Entry, Example, JournalReader, Kept
from consumers.journal.senders import FEW, Sender, sender_of
from stream_nb.core import Step
from stream_nb.labels import fold_label

_Key = tuple[str, str]  # an example's id, and the `variant` that tells apart those sharing an id


class Mailboxes:
    """An index of the spam and ham labels ("reports") that users gave to their own mail.

    The index is built from the journal. One thread updates it, and any thread may read it.
    """

    def __init__(self, version: int = 0) -> None:
        # {(user, sender's domain, sender's network): {mail the user labelled: (sender, label)}}
        self._by_user: dict[tuple[str, ...], dict[_Key, tuple[Sender, str]]] = defaultdict(dict)
        # (`Sender.group`, label) -> (reporting user, mail) -> the mail as a training `Step`.
        # The value is None unless the model learned that label, and only recipients gave it.
        self._by_sender: dict[_Key, dict[tuple[str, _Key], Step | None]] = defaultdict(dict)
        self._version, self._lock = version, Lock()

    def labels(self, user: str, headers: str | None) -> list[str]:
        """Return the labels that `user` has given to earlier mail from the sender in `headers`."""
        if not (new := sender_of(headers)):
            return []
        with self._lock:
            reports = [*self._by_user.get((fold_label(user), new.domain, new.network), {}).values()]
        if same_author := [label for old, label in reports if old.author == new.author]:
            return same_author
        alike = [(old.author, label) for old, label in reports if old.group == new.group]
        return [label for _, label in alike] if len(dict(alike)) > FEW else []

    def unconfirmed(self, user: str, headers: str | None, label: str) -> list[Step]:
        """Return this sender's mails learned as `label`, if only one user has reported them so.

        Return none if that user is `user`.
        """
        if not (sender := sender_of(headers)):
            return []
        with self._lock:
            reports = self._by_sender.get((sender.group, label), {})
            reporters = {reporter for reporter, _ in reports}
            is_confirmed = len(reporters) > 1 or fold_label(user) in reporters
            return [] if is_confirmed else list(filter(None, reports.values()))

    def follow(self, entries: list[Entry], version: int, broker: Broker, topic: str) -> None:
        """Apply the journal's new `entries`, to catch up with the model, which is at `version`.

        If the model skipped entries by loading a snapshot, this index is rebuilt from the whole
        journal, because snapshots do not hold the users' spam and ham reports.
        """
        self._apply(entries)
        while self._version < version:
            with suppress(Compacted, OutOfRange), closing(JournalReader(broker, topic)) as reader:
                fresh = Mailboxes(reader.position.version)
                for batch in reader.to_end(stable=True):
                    fresh._apply(batch)
                self._by_user, self._by_sender = fresh._by_user, fresh._by_sender
                self._version = fresh._version

    def _apply(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            for seq, body in entries:
                if seq == self._version + 1:
                    self._version = seq
                    if isinstance(body, Change | Kept):
                        self._replace(body[:2], getattr(body, "before", None), body[-1])

    def _replace(self, key: _Key, before: Example | None, after: Example | None) -> None:
        for user, label, sender in before.reports if before else ():
            self._by_user[user, sender.domain, sender.network].pop(key, None)
            self._by_sender[sender.group, fold_label(label)].pop((user, key), None)
        if after and (reports := after.reports):
            step = _learned_from_reports(after)
            for user, label, sender in reports:
                self._by_user[user, sender.domain, sender.network][key] = sender, label
                learned = step if step and step.label == label else None
                self._by_sender[sender.group, fold_label(label)][user, key] = learned


def _learned_from_reports(example: Example) -> Step | None:
    """Return the step that learned this mail, unless a non-recipient also gave it that label."""
    learned = example.learned
    if not learned or any(v.label == learned[1] and not v.reporter for v in example.votes):
        return None
    return Step(*learned, change=1, vector=example.vector)
