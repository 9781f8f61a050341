"""The starter: predicts sentiment from a lexicon's word ratings, until there are enough labels."""

import math
from contextlib import suppress

from stream_nb.core.features import LEXICON, NO_SENTIMENT, POSITIVE, TOTAL, group_of
from stream_nb.core.jit import Array, i64, inlined
from stream_nb.errors import BadRecord
from stream_nb.labels import Label, class_for
from stream_nb.settings import ModelSettings

# A class scores base + slope × `level` (the text's summed word ratings); these are (base, slope).
# Even neutral texts tend to have positive words, so negative and positive tie at level 0.5, not 0.
NOT_SENTIMENT = -math.inf, 0.0
_LINES = {"neutral": (0.5, 0.0), "negative": (0.225, -0.45), "positive": (-0.225, 0.45)}

_WORTH = 50  # the `starter` lexicon and the learned counts weigh about the same at 50 examples
_ENOUGH = 1000  # from this many examples on, the lexicon's prediction is ignored


def lines(settings: ModelSettings, learned: list[Label]) -> dict[Label, tuple[float, float]]:
    """Return each sentiment class's (intercept, slope), keyed by the model's name for the class.

    A class's score is a straight-line function of the sum of a text's word ratings.

    >>> list(lines(ModelSettings.of(starter="sentiment"), ["Positive"]))
    ['neutral', 'negative', 'Positive']
    """
    found = {}
    for name, line in _LINES.items() if settings.starter else ():
        with suppress(BadRecord):  # the class is not among `settings.labels`
            found[class_for(name, settings, learned)] = line
    return found


@inlined
def say(examples: float) -> float:
    """Return the sentiment lexicon's share, 0 to 1, in a blend with the learned probabilities."""
    return _WORTH / (_WORTH + examples) * max(1 - examples / _ENOUGH, 0.0)


@inlined
def level(features: Array) -> tuple[int, bool]:
    """Return a message's overall sentiment, from -8 to 8, and whether any word has a rating."""
    for feature in features:
        if group_of(feature.key) == LEXICON and feature.key != NO_SENTIMENT:
            code = i64(feature.key) & 2 * TOTAL - 1
            if code & TOTAL:
                return code % POSITIVE * (1 if code & POSITIVE else -1), True
    return 0, False
