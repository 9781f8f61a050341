"""Synthetic traffic for the fault run, and what must come of it."""

import json
import random
from typing import NamedTuple

LABELS = ["red", "green", "blue"]
_FIRST_TS = 1_700_000_000


class Workload(NamedTuple):
    messages: list[bytes]
    feedback: list[bytes]
    texts: dict[str, str]  # of the messages that can be read, by id
    unusable: list[bytes]  # each must become one dead letter
    examples: list[tuple[str, str]]  # the texts and labels in force at the end


def make(messages, feedback, seed):
    rng = random.Random(seed)
    load, latest = Workload([], [], {}, [], []), {}

    def add(topic, fields, usable=True):
        topic.append(json.dumps(fields).encode())
        if not usable:
            load.unusable.append(topic[-1])

    for number in range(messages):
        if rng.random() < 0.005:
            add(load.messages, {"no text": number}, usable=False)
            continue
        words = [f"word{int(rng.paretovariate(0.4)) % 20_000}" for _ in range(8)]
        load.texts[str(number)] = text = " ".join([*words, LABELS[number % 3]])
        add(load.messages, {"id": number, "text": text})

    said = []
    for number in range(feedback):
        kind, ts = rng.random(), _FIRST_TS + number + rng.randint(-300, 300)
        # The two topics are sent side by side, so some of this comes before its message.
        near = number * messages // feedback + rng.randint(-messages // 50, messages // 100)
        fields = {"id": str(near % messages), "label": LABELS[near % messages % 3], "ts": ts}
        if kind < 0.02 or fields["id"] not in load.texts:
            add(load.feedback, {"no label": number}, usable=False)
            continue
        if kind < 0.12:
            fields["text"] = load.texts[fields["id"]]
        elif kind < 0.22 and said:
            fields = rng.choice(said)
        elif kind < 0.45 and said:
            fields |= {"id": rng.choice(said[-200:])["id"], "label": rng.choice([*LABELS, None])}
        said.append(fields)
        add(load.feedback, fields)
        if fields["ts"] >= latest.get(fields["id"], fields)["ts"]:
            latest[fields["id"]] = fields
    load.examples.extend((load.texts[id], f["label"]) for id, f in latest.items() if f["label"])
    return load
