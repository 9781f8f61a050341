"""A sentence encoder as one more kind of evidence. docs/encoder.md describes it."""

from stream_nb.core import Model
from stream_nb.settings import ModelSettings


def new_model(settings: ModelSettings, fits_itself: bool = True) -> Model:
    """An empty model of the kind that `settings` ask for."""
    return Model(settings, fits_itself)
