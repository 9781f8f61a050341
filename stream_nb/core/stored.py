"""A model as plain values, to be written to a file, or added to another model.

Compiled code trusts its arrays, so whatever comes from a file is checked here first.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stream_nb.core.batch import in_order
from stream_nb.core.counts import CELL_TYPES, MAX_COLUMNS, Cells
from stream_nb.core.features import GROUPS, MAX_FEATURES, groups_of
from stream_nb.core.jit import Array
from stream_nb.core.names import END_OF_NAME
from stream_nb.core.sample import GONE, MEMBER, NO_LIMIT
from stream_nb.fitted import Precedent, Weights
from stream_nb.labels import Label
from stream_nb.precision import TrackRecord
from stream_nb.settings import Probability

_Count = Annotated[int, Field(ge=0, lt=2**48)]


class Overview(BaseModel):
    """A stored model's values other than arrays. A class's column is its index in `classes`."""

    model_config = ConfigDict(extra="forbid")

    classes: Annotated[
        list[tuple[Label, Annotated[_Count, Field(gt=0)]]], Field(max_length=MAX_COLUMNS)
    ]
    weights: Weights | None
    changes_to_fit: Annotated[int, Field(gt=-(2**62), lt=2**62)]
    evicted: bool
    sample: tuple[Annotated[int, Field(ge=0, le=NO_LIMIT)], Probability, Probability, int]
    precedent: Precedent | None = None
    track_record: TrackRecord | None = None


class Stored(NamedTuple):
    overview: Overview
    cells: Cells
    name_keys: Array
    name_text: Array
    members: Array
    member_keys: Array

    def moved(self, columns: Array) -> Stored:
        """Return a copy with each column number replaced by its entry in `columns`."""
        members, (*memory, last) = self.members.copy(), self.overview.sample
        members["column"] = columns[members["column"]]
        last = int(columns[last]) if 0 <= last < len(columns) else GONE
        return self._replace(
            overview=self.overview.model_copy(update={"sample": (*memory, last)}),
            cells=self.cells._replace(columns=columns.astype("<u2")[self.cells.columns]),
            members=members,
        )


# The arrays of a `Stored`, in order.
ARRAY_TYPES: dict[str, Any] = CELL_TYPES._asdict() | {
    "name_keys": np.dtype("<u8"),
    "name_text": np.dtype("u1"),
    "members": MEMBER,
    "member_keys": np.dtype("<u8"),
}


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def checked_stored(overview: Overview, arrays: dict[str, Array]) -> Stored:
    """Check untrusted arrays and wrap them. Raises `ValueError`, saying what is wrong."""
    *counts, name_keys, name_text, members, member_keys = (arrays[name] for name in ARRAY_TYPES)
    cells = Cells(*counts)
    classes = [label for label, _ in overview.classes]
    require(classes == in_order(set(classes)), "its classes repeat or are out of order")
    for groups in map(groups_of, (cells.keys, name_keys, member_keys)):
        require(((groups > 0) & (groups < GROUPS)).all(), "a feature is in no group")
    require(
        len(cells.keys) == len(cells.sizes)
        and cells.sizes.sum() == len(cells.columns) == len(cells.amounts)
        and cells.sizes.all()
        and cells.amounts.all()
        and (cells.columns < len(classes)).all(),
        "its counts are inconsistent",
    )
    ends = np.count_nonzero(name_text == END_OF_NAME)
    whole = not len(name_text) or name_text[-1] == END_OF_NAME
    require(whole and ends == len(name_keys), "its names do not match their keys")
    lengths, columns = members["length"], members["column"]
    require(
        (
            (lengths >= 0) & (lengths <= MAX_FEATURES) & (columns >= 0) & (columns < len(classes))
        ).all()
        and ((members["copies"] > 0) & (members["copies"] < 2**48)).all()
        and lengths.sum() == len(member_keys)
        and (members["start"] == lengths.cumsum() - lengths).all()
        and GONE <= overview.sample[-1] < len(classes),
        "its sample is inconsistent",
    )
    return Stored(overview, cells, name_keys, name_text, members, member_keys)
