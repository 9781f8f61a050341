"""A sentence encoder as one more kind of evidence. docs/encoder.md describes it.

`sentences` turns a text into a vector, `gaussian` learns and scores vectors, `fitting` weighs that
against the counts, and `model` puts them behind `Model`'s face. None of them is imported until a
model names an encoder.
"""

from typing import TYPE_CHECKING

from stream_nb.core import Model
from stream_nb.settings import ModelSettings

if TYPE_CHECKING:
    from stream_nb.encoder.sentences import Encoder


def new_model(settings: ModelSettings, fits_itself: bool = True) -> Model:
    """An empty model of the kind that `settings` ask for.

    Its own `settings` also say which files the encoder's name stood for, so store those.
    """
    if not settings.encoder:
        return Model(settings, fits_itself)
    from stream_nb.encoder.model import EncoderModel
    from stream_nb.encoder.sentences import pinned

    return EncoderModel(pinned(settings), fits_itself)


def encoder_of(model: Model) -> "Encoder | None":
    """The model's encoder, loaded, if it has one."""
    if not model.settings.encoder:
        return None
    from stream_nb.encoder.sentences import load

    return load(model.settings)
