"""What the learner should do, one record at a time, with dictionaries. It shares no code with it.

A key names one example: an id, or an id and a source where messages share the id.
"""

from typing import NamedTuple


class Said(NamedTuple):
    label: str | None
    text: str | None
    seed: bool
    ts: int
    offset: int
    sent: int

    @property
    def rank(self):
        return not self.seed, self.ts, self.offset

    @property
    def is_waiting(self):
        return self.label is not None and self.text is None


class Reference:
    def __init__(self, grace_ms, keep_ms, forget_ms):
        self._grace_ms, self._keep_ms, self._forget_ms = grace_ms, keep_ms, forget_ms
        self.now = 0
        self.messages = {}  # each one's text, and when it last came
        self.said = {}
        self.dead = []  # the feedback's offsets, with reasons

    def examples(self):
        return {key: (s.text, s.label) for key, s in self.said.items() if s.text and s.label}

    def held(self, key):
        text, came = self.messages.get(key, (None, 0))
        return text if came >= self.now - self._keep_ms else None

    def advance(self, now):
        self.now = now
        for key, said in list(self.said.items()):
            if said.is_waiting and self._is_overdue(said):
                self.dead.append((said.offset, "message_not_found"))
                del self.said[key]
            elif said.text and not said.seed and said.ts < now - self._forget_ms:
                self.said[key] = said._replace(label=None)

    def message(self, key, text):
        self.messages[key] = text, self.now
        if key in self.said and self.said[key].is_waiting:
            self.said[key] = self.said[key]._replace(text=text)

    def feedback(self, key, new):
        old = self.said.get(key)
        new = new._replace(text=new.text or (old and old.text) or self.held(key))
        if old and old.rank > new.rank:
            self.said[key] = old._replace(text=old.text or new.text)
        elif new.is_waiting and key in self.messages:
            self.dead.append((new.offset, "message_expired"))
        else:
            self.said[key] = new

    def roll_back(self, earlier):
        present, self.said = self.said, {}
        for key, said in earlier.items():
            if said.is_waiting and key in self.messages:
                text = self.messages[key][0]
                if self.held(key) or (key in present and present[key].text == text):
                    said = said._replace(text=text)
            if not (said.is_waiting and self._is_overdue(said)):
                self.said[key] = said

    def _is_overdue(self, said):
        return said.sent + self._grace_ms < self.now
