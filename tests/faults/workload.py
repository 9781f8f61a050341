"""Synthetic traffic for the fault run, and what must come of it."""

import json
import random

from consumers.controls import Compact, Erase, Relabel, RollbackLabeller
from consumers.journal import id_hash

LABELS = ["red", "green", "blue"]
ERASED_WORD = "unmentionable"
ENTRIES_IN_A_COMMIT = 60  # so that a command takes several, and can be killed half done
_FIRST_TS = 1_700_000_000
_AHEAD = 30  # feedback may be about a message that is this far from being sent


class Workload:
    def __init__(self, seed):
        self._rng = random.Random(seed)
        self.texts = {}  # by id, of the messages that can be read, sent or not
        self.vague = 0  # the share of new messages with no word that tells their label
        self._made = self._sent = 0
        self._given, self._latest, self._cohorts = [], {}, []

    @property
    def labels(self):
        """People's last word on each id, which is None if they retracted their label."""
        return {id: fields["label"] for id, fields in self._latest.items()}

    def examples(self, taught):
        """The texts and labels in force, given the teacher's labels by id."""
        labels = taught | self.labels
        return [(self.texts[id], label) for id, label in labels.items() if label] + self._cohorts

    def messages(self, count):
        """Those with no text must become dead letters."""
        while self._made < self._sent + count + _AHEAD:
            if (draw := self._rng.random()) > 0.01:
                word = "grey" if draw < self.vague else LABELS[self._made % 3]
                self.texts[str(self._made)] = self._text(word)
            self._made += 1
        ids = map(str, range(self._sent, self._sent + count))
        self._sent += count
        return _encoded(
            {"id": id, "text": self.texts[id]} if id in self.texts else {"bad": [True]}
            for id in ids
        )

    def last_messages(self):
        return self.messages(_AHEAD)

    def feedback(self, count):
        """Labels, repeats, corrections and retractions, with their times out of order."""
        return _encoded(self._one_feedback() for _ in range(count))

    def cohort(self, command, now_ms):
        """Some feedback, and then a request that undoes or changes just that."""
        name = f"cohort-{self._rng.getrandbits(48)}"
        word = ERASED_WORD if command == "erase" else name
        label = name if command == "relabel" else "red"
        rows = [
            {"id": f"{name}-{n}", "text": self._text(word), "label": label, "by": name}
            for n in range(3 * ENTRIES_IN_A_COMMIT)
        ]
        if command in ("relabel", "compact"):
            self._cohorts += [(row["text"], "red") for row in rows]
        return _encoded(rows), {
            "relabel": Relabel(old=name, new="red"),
            "rollback_by": RollbackLabeller(by=name),
            "erase": Erase(hashes=[id_hash(row["id"]) for row in rows]),
            "compact": Compact(before_ms=now_ms),
        }[command]

    def _text(self, word):
        return " ".join(
            [*(f"word{int(self._rng.paretovariate(0.4)) % 20_000}" for _ in range(8)), word]
        )

    def _one_feedback(self):
        rng, given = self._rng, self._given
        kind, number = rng.random(), max(0, self._sent + rng.randrange(-200, _AHEAD))
        ts = (
            _FIRST_TS + (len(given) + rng.randint(-30, 30)) * 1000 + len(given) % 1000
        )  # no two alike
        fields = {"id": str(number), "label": LABELS[number % 3], "ts": ts}
        if kind < 0.02 or fields["id"] not in self.texts:
            return {"bad": [True]}
        if kind < 0.12:
            fields["text"] = self.texts[fields["id"]]
        elif kind < 0.22 and given:
            fields = rng.choice(given)
        elif kind < 0.45 and given:
            fields |= {"id": rng.choice(given[-50:])["id"], "label": rng.choice([*LABELS, None])}
        given.append(fields)
        if fields["ts"] >= self._latest.get(fields["id"], fields)["ts"]:
            self._latest[fields["id"]] = fields
        return fields


def _encoded(rows):
    return [json.dumps(row).encode() for row in rows]
