"""Scoring by a sentence encoder's vectors as well as by counts. See docs/encoder.md.

`sentences` turns a text into a vector, `gaussian` learns and scores vectors, `fitting` weighs those
scores against the counts' scores, and `model` combines both in a subclass of `Model`. None of these
is imported until a model's settings name an encoder.
"""

from typing import TYPE_CHECKING

from stream_nb.core import Model
from stream_nb.settings import ModelSettings

if TYPE_CHECKING:
    from stream_nb.encoder.sentences import Encoder


def new_model(settings: ModelSettings, fits_itself: bool = True) -> Model:
    """Make an empty model of the kind that `settings` ask for.

    Callers should save `model.settings`, not `settings`: it adds the encoder's revision and hash.
    """
    if not settings.encoder:
        return Model(settings, fits_itself)
    from stream_nb.encoder.model import EncoderModel
    from stream_nb.encoder.sentences import pinned

    return EncoderModel(pinned(settings), fits_itself)


def encoder_of(model: Model) -> Encoder | None:
    """Load the model's encoder, if it has one."""
    if not model.settings.encoder:
        return None
    from stream_nb.encoder.sentences import load

    return load(model.settings)
