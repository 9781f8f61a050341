import json
import random

from stream_nb.evaluation.files import Method, evaluation_of_files
from stream_nb.evaluation.run import evaluate
from stream_nb.inputs.settings import FileOptions


def written(folder, pairs, times_s=None):
    path = folder / "examples.jsonl"
    rows = [{"id": str(n), "text": text, "label": label} for n, (text, label) in enumerate(pairs)]
    for row, time_s in zip(rows, times_s or (), strict=False):
        row["ts"] = time_s
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def evaluation(path, overrides=None, against=None, twice=False, **method):
    return evaluation_of_files(
        [str(path)], FileOptions(), overrides or {}, Method(**method), against, twice
    )


def evaluated(path, *arguments, **method):
    with evaluation(path, *arguments, **method) as found:
        return evaluate(found)


def distinct(pairs):
    """The same examples, each with a word of its own, so that none is left out as a repeat."""
    return [(f"{text} w{n:x}", label) for n, (text, label) in enumerate(pairs)]


def noise(size):
    """Random labels, on texts that a model would know at once if it had seen them."""
    chance = random.Random(1)
    texts = (" ".join(f"w{chance.getrandbits(40):x}" for _ in range(4)) for _ in range(size))
    return [(text, chance.choice("ab")) for text in texts]
