"""How often `themes` finds a class that the model lacks, and how often it cries wolf."""

import time

import numpy as np

from benchmarks.common import TWEETS, load, table
from consumers.review.themes import find_themes

TRIALS = 20
NEW_MESSAGES = 60  # 2% of the traffic
OTHERS = (
    "ag-news",
    "rt-sentences",
    "tweeteval-sentiment",
    "waimai-zh",
)  # no constant came from these
SIZES = 2000, 20_000


def run(data):
    train, test = (pairs(data, f"splits/banking77.{part}") for part in ("train", "test"))
    # The constants were chosen on the other half of the classes.
    left_out = sorted({label for _, label in train})[::2]
    table(
        f"A class left out of Banking77, as {NEW_MESSAGES} of the messages",
        ["Examples", f"Classes of {len(left_out)} that are most of one of the first three themes"],
        (
            (name, sum(is_found(shuffled(train, 0)[:size], train, test, c) for c in left_out))
            for name, size in [("All", None), ("3,000", 3000)]
        ),
    )
    others = {name: pairs(data, f"streams/{name}") for name in OTHERS}
    table(
        "Ordinary traffic",
        ["Set", "Trials with any theme"],
        [
            (
                "Banking77, its test set",
                alarms(lambda s: (shuffled(train, s)[:9000], test), TRIALS),
            ),
            *((name, alarms(lambda s, r=rows: halves(r, s), 5)) for name, rows in others.items()),
        ],
    )
    tweets = pairs(data, TWEETS)
    table(
        "Time to find the themes",
        ["Examples, and as many messages", "Processor seconds"],
        ((f"{size:,}", f"{time_for(shuffled(tweets, 0)[: 2 * size]):.1f}") for size in SIZES),
    )


def pairs(data, name):
    return list(zip(*load(data, name), strict=True))


def shuffled(items, seed):
    return [items[at] for at in np.random.default_rng(seed).permutation(len(items))]


def halves(rows, seed):
    rows = shuffled(rows, seed)
    return rows[:3000], rows[3000:6000]


def themes_of(examples, traffic):
    return find_themes(examples, [(str(at), text) for at, (text, _) in enumerate(traffic)])


def is_found(examples, train, test, missing):
    new = shuffled([pair for pair in train + test if pair[1] == missing], 0)[:NEW_MESSAGES]
    traffic = [pair for pair in test if pair[1] != missing] + new
    themes = themes_of([pair for pair in examples if pair[1] != missing], traffic)
    return any(np.mean([traffic[int(id)][1] == missing for id in t.ids]) > 0.5 for t in themes[:3])


def alarms(draw, trials):
    return f"{sum(bool(themes_of(*draw(seed))) for seed in range(trials))} of {trials}"


def time_for(rows):
    began = time.process_time()
    themes_of(rows[::2], rows[1::2])
    return time.process_time() - began
