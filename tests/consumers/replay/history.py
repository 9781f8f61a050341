"""Putting a past on the topics."""

import time

from consumers.times import now_ms

SEEDS = [{"text": "fine day", "label": "a"}, {"text": "grim night", "label": "b"}]
AN_HOUR_AGO = now_ms() - 3_600_000


def mark():
    """A time after everything so far, and before everything to come."""
    time.sleep(0.003)
    moment = now_ms()
    time.sleep(0.003)
    return moment


def send_history(pipeline, pairs, start_ms=AN_HOUR_AGO, step_ms=1000, late_ms=1, first=0):
    ids = [str(first + n) for n in range(len(pairs))]
    times = [start_ms + step_ms * n for n in range(len(pairs))]
    messages = [{"id": id, "text": text} for id, (text, _) in zip(ids, pairs, strict=True)]
    feedback = [{"id": id, "label": label} for id, (_, label) in zip(ids, pairs, strict=True)]
    keys = [id.encode() for id in ids]
    pipeline.send("messages", messages, keys=keys, timestamps_ms=times)
    pipeline.send("feedback", feedback, keys=keys, timestamps_ms=[t + late_ms for t in times])


def send_in_turn(pipeline, *rows):
    for row in rows:
        pipeline.send("feedback" if "label" in row else "messages", [row])
        mark()
