"""What a model has learned: its classes, priors and strongest words."""

from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from stream_nb.labels import Label

if TYPE_CHECKING:
    from stream_nb.core import Model


class Word(NamedTuple):
    name: str
    group: str
    log_ratio: float  # λ: log P(word | class) / P(word | the other class most given to it)
    counts: dict[Label, int]


class Summary(NamedTuple):
    examples: dict[Label, int]
    priors: dict[Label, float]
    log_prior_ratio: float | None  # of the first class to the second, when there are two
    features: dict[str, int]  # how many in each group
    weights: dict[str, dict[str, float]]  # by group and kind of evidence
    strongest: dict[Label, list[Word]]


def counts_of(model: "Model") -> dict[int, dict[Label, int]]:
    """Every count that is not zero, by the feature's key. For comparing small models."""
    overview, (keys, sizes, columns, amounts), *_ = model.stored(with_sample=False)
    cells = zip(
        [overview.classes[column][0] for column in columns.tolist()], amounts.tolist(), strict=True
    )
    return {
        key: dict(islice(cells, size))
        for key, size in zip(keys.tolist(), sizes.tolist(), strict=True)
    }
