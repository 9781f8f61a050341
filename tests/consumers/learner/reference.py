"""What the learner and a rescore should do, with dictionaries. It shares no code with them.

A key names one example: an id, or an id and a source where messages share the id. The state
machine knows which message it means, so there is no matching here.
"""

from itertools import dropwhile, takewhile
from typing import NamedTuple

DAY_MS = 86_400_000


class Vote(NamedTuple):
    label: str | None
    by: str | None
    standing: int  # 0 for a machine, 1 for a seed and 2 for a person
    ts: int
    stamp: int
    offset: int

    @property
    def rank(self):
        return self.standing, self.time, self.stamp, self.offset

    @property
    def time(self):
        return min(self.ts, self.stamp)


class Known(NamedTuple):
    votes: tuple = ()  # the one in force first
    content: tuple | None = None  # a text and its headers
    source: object = None  # the message that it is known to be
    since: int | None = None  # when it began to wait
    forgotten: bool = False

    @property
    def label(self):
        return None if self.forgotten else self.votes[0].label

    @property
    def is_waiting(self):
        return self.label is not None and self.content is None

    def with_votes(self, votes):
        votes = list(votes)
        while len(votes) > 17:
            names = [vote.by for vote in votes]
            votes.pop(max(n for n, by in enumerate(names) if by in names[:n]))
        if not votes:
            return None
        is_same = self.votes and votes[0].label and votes[0].rank == self.votes[0].rank
        return self._replace(votes=tuple(votes)) if is_same else Known(tuple(votes), *self[1:3])


class Reference:
    def __init__(self, grace_ms, keep_ms, forget_ms, read):
        """`read` gives a message's content, under the fields that are being read."""
        self._grace_ms, self._keep_ms, self._forget_ms = grace_ms, keep_ms, forget_ms
        self._read, self.now = read, 0
        self.messages = {}  # each key's message, and when each copy of it came
        self.known, self.renamed, self.erased = {}, {}, set()
        self.history = []  # each change's key, and what it replaced
        self.dead = []  # the feedback's offsets, with reasons
        self.crowded_out = set()  # votes that were not kept, by stamp and offset

    def examples(self):
        """The content, label, labeller and standing of all that is learned."""
        self._forget()
        return [(k.content, *k.votes[0][:3]) for k in self.known.values() if k.content and k.label]

    def held(self, key):
        message, times = self.messages.get(key, (None, [0]))
        return self._read(message) if times[-1] >= self.now - self._keep_ms else None

    def is_ambiguous(self, key):
        """The id's example has one text, and a message that it is not known to be has another."""
        known = self.known.get(key, Known())
        return differ(self.held(key), known.content) and known.source is not self.messages[key][1]

    def advance(self, now):
        self.now = now
        for key, known in list(self.known.items()):
            if self._is_overdue(known):
                self.dead.append((known.votes[0].offset, "message_not_found"))
                self._set(key, _given_up(known))

    def message(self, key, message):
        if _id(key) not in self.erased:
            self.messages.setdefault(key, (message, []))[1].append(self.now)
            if key in self.known and self.known[key].is_waiting:
                self._set(key, self._joined(key, self.known[key]))

    def feedback(self, key, new, content, has_ts):
        if reason := self._try_feedback(key, new, content, has_ts):
            self.dead.append((new.offset, reason))

    def _try_feedback(self, key, new, content, has_ts):
        old = self.known.get(key, Known())
        if _id(key) in self.erased:
            return "erased"
        if new.ts > max(self.now, new.stamp) + DAY_MS:
            return "future_ts"
        if self.renamed.get(new.label) == "dropped":
            return "class_dropped"
        new = new._replace(label=self.renamed.get(new.label, new.label))
        if differ(content, old.content):
            return "id_in_use"
        if not content and self.is_ambiguous(key):
            return "ambiguous_id"

        copies = [vote for vote in old.votes if has_ts and vote[:4] == new[:4]]
        if not has_ts:
            alike = (vote for vote in old.votes[:1] if vote[:3] == new[:3])
            copies = [vote for vote in alike if 0 <= new.stamp - vote.stamp <= 600_000]
        others = [vote for vote in old.votes if vote not in copies]
        above = list(takewhile(lambda vote: self._believed(vote, new).rank >= new.rank, others))
        known = old.with_votes([*above, new, *others[len(above) :]])
        if has_ts and any(vote.ts > vote.stamp for vote in copies):  # a resend must not rank higher
            known, above = old, old.votes
        self.crowded_out |= set() if new in known.votes else {new[4:]}
        if content and not (above and old.content):
            known = known._replace(content=content)
        if self.held(key) and not differ(content, self.held(key)):
            known = self._joined(key, known)
        if known.is_waiting and not above:
            if key in self.messages:
                return "message_expired"
            known = known._replace(since=max(self.now, new.stamp))
        self._set(key, known)
        is_news = new.standing == 2 and len(others) == len(old.votes)
        return "outranked" if is_news and new.label != known.votes[0].label else None

    def undo(self, id, name, ts, offset):
        if id not in self.erased and (ts or 0) > self.now + DAY_MS:
            return self.dead.append((offset, "future_ts"))
        theirs = [
            (vote.stamp, vote.offset, vote, key)
            for key, known in self.known.items()
            for vote in known.votes
            if _id(key) == id and vote.by == name and ts in (None, vote.ts)
        ]
        if not theirs:
            return self.dead.append((offset, "erased" if id in self.erased else "nothing_to_undo"))
        withdrawn = {vote: key for *_, vote, key in (theirs if ts else [max(theirs)])}
        for key in dict.fromkeys(withdrawn.values()):
            known = self.known[key]
            self._bring_back(key, known.with_votes(v for v in known.votes if v not in withdrawn))

    def checkpoint(self):
        self._forget()
        return len(self.history), dict(self.renamed)

    def roll_back(self, changes, renamed):
        self._forget()
        self.renamed = dict(renamed)
        for key, then in dict(reversed(self.history[changes:])).items():
            if _id(key) not in self.erased:
                self._bring_back(key, then)

    def undo_all(self, name):
        self._forget()
        for key, known in list(self.known.items()):
            if any(vote.by == name for vote in known.votes):
                self._bring_back(key, known.with_votes(v for v in known.votes if v.by != name))

    def relabel(self, old, new):
        self._forget()
        self.renamed.pop(new, None)
        self.renamed = {
            name: (new or "dropped") if meant == old else meant
            for name, meant in self.renamed.items()
        }
        if old != new:
            self.renamed[old] = new or "dropped"
        for key, known in list(self.known.items()):
            votes = [v._replace(label=new) if v.label == old else v for v in known.votes]
            if new is None and old in (labels := [vote.label for vote in known.votes]):
                at = labels.index(old)
                votes[at:] = [votes[at]._replace(standing=0)]
            self._set(key, known.with_votes(votes))

    def erase(self, id):
        self.erased.add(id)
        self.known = {key: known for key, known in self.known.items() if _id(key) != id}
        self.messages = {key: came for key, came in self.messages.items() if _id(key) != id}
        self.shed(float("inf"))

    def shed(self, before_ms):
        self._forget()
        for key, known in list(self.known.items()):
            if known.label is None and known.votes[0].stamp < before_ms:
                self.known[key] = known._replace(votes=known.votes[:1], content=None)
                had_a_seed = not known.content or any(vote.standing == 1 for vote in known.votes)
                if known.forgotten and not had_a_seed:
                    del self.known[key]

    def _set(self, key, known):
        if known != self.known.get(key):
            self.history.append((key, self.known.pop(key, None)))
            self.known |= {key: known} if known else {}

    def _forget(self):
        for key, known in list(self.known.items()):
            is_old = known.votes[0].time < self.now - self._forget_ms
            if known.content and known.label and is_old and known.votes[0].standing != 1:
                self._set(key, known._replace(forgotten=True))

    def _believed(self, vote, new):
        """A time from a clock that is ahead counts as just before the new record's."""
        if vote.stamp > max(self.now, new.stamp) + 60_000:
            return vote._replace(stamp=new.stamp, offset=-1)
        return vote

    def _joined(self, key, known):
        content = known.content or self.held(key)
        return known._replace(content=content, source=self.messages[key][1], since=None)

    def _bring_back(self, key, known):
        present = self.known.get(key, Known())
        if known and known.is_waiting:
            if present.content and present.source:
                known = known._replace(content=present.content, source=present.source, since=None)
            elif self.held(key):
                known = self._joined(key, known)
            elif known.since is None:
                known = known._replace(since=self.now)
            elif self._is_overdue(known):
                known = _given_up(known)
        self._set(key, known)

    def _is_overdue(self, known):
        return known.is_waiting and known.since + self._grace_ms < self.now


def _given_up(known):
    return known.with_votes(vote for vote in known.votes if vote.label is None)


class RescoreReference:
    """Which messages a rescore has yet to label, in their order. Each is an offset and an id."""

    def __init__(self, since, topic, scored):
        """`topic` has the offset, id and time of each message that is still held."""
        self.since, self.has_begun = since, False
        from_then = dropwhile(lambda message: message[2] < since, topic)
        self.left = [(offset, id) for offset, id, _ in from_then if offset < scored]

    def pass_over(self, first_held, erased):
        self.left = [(at, id) for at, id in self.left if at >= first_held and id not in erased]

    def take(self, count):
        taken, self.left = self.left[:count], self.left[count:]
        self.has_begun |= bool(taken)
        return taken


def differ(one, other):
    return one and other and one[0].lower().split() != other[0].lower().split()


def _id(key):
    return key[0] if isinstance(key, tuple) else key
