"""The model at one version of the journal. Whoever applies the same entries has the same model."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from consumers.journal import Change, Configured, Entry, Progress
from stream_nb.core import Model, Steps
from stream_nb.encoder import new_model
from stream_nb.fitted import Weights
from stream_nb.model_file import check_fingerprint
from stream_nb.settings import ModelSettings


class Recount(Exception):
    """The settings now make other features, so the examples must be counted again."""

    def __init__(self, version: int, settings: ModelSettings) -> None:
        self.version = version
        self.settings = settings


def steps_for(changes: Iterable[Change], judge: bool = False) -> Steps:
    """With `judge`, an example's first real label is scored before it is learned."""
    steps = Steps()
    for _, _, before, after in changes:
        old, new = before and before.learned, after and after.learned
        if old and old != new:
            steps.unlearn(*old)
        if after and new and old != new:
            steps.learn(*new, scored=judge and not old and not after.seed)
    return steps


def refit(model: Model) -> Weights | None:
    """Fit the weights again, if the model has any."""
    if not (model.settings.weighted and model.classes):
        return None
    weights = model.fit()
    model.set_weights(weights)
    return weights


def reconfigured(model: Model, settings: ModelSettings) -> Model:
    """The same model if its counts still hold. Otherwise an empty one, to be taught again."""
    if not model.settings.counts_alike(settings):
        return new_model(settings, fits_itself=False)
    model.set_decisions(settings)
    return model


class JournalState:
    def __init__(self, model: Model | None = None, settled_until: int = 0) -> None:
        """Entries before `settled_until` give examples only, and no settings or weights."""
        self.model = model or new_model(ModelSettings.of(), fits_itself=False)
        self.version = 0
        self.offset = 0  # no later than the next entry's, and past the last one's
        self.journal_id = ""
        self.progress = Progress()
        self._settled_until = settled_until

    @classmethod
    def counting_again(cls, settings: ModelSettings, version: int) -> "JournalState":
        return cls(new_model(settings, fits_itself=False), settled_until=version)

    def apply(self, entries: Iterable[Entry]) -> None:
        for is_change, run in groupby(entries, lambda entry: isinstance(entry.body, Change)):
            if is_change:
                self.apply_changes([body for _, body in run if isinstance(body, Change)])
            else:
                for entry in run:
                    self._apply_other(entry)

    def apply_changes(self, changes: Sequence[Change], judge: bool = False) -> list[bool]:
        """With `judge`, returns whether the model was right about each newly labelled example."""
        steps = steps_for(changes, judge)
        results = self.model.run(steps)
        self.version += len(changes)
        answers = zip(results.answers, steps.labels, results.trained.tolist(), strict=True)
        return [answer == label for answer, label, had in answers if had and answer is not None]

    def _apply_other(self, entry: Entry) -> None:
        seq, body = entry
        if isinstance(body, Progress):
            self.progress = body
        elif isinstance(body, Configured):
            self.journal_id = body.journal_id
            if seq >= self._settled_until:
                self._configure(seq, body)
        elif isinstance(body, Weights) and seq >= self._settled_until:
            self.model.set_weights(body)
        self.version = seq

    def _configure(self, seq: int, body: Configured) -> None:
        model = reconfigured(self.model, body.settings)
        if seq > 1 and model is not self.model:
            raise Recount(seq, body.settings)
        self.model = model
        check_fingerprint(self.model, body.fingerprint, "the journal")
