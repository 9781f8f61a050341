"""The model at one version of the journal. Whoever applies the same entries has the same model."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from threading import Lock

from consumers.journal.entries import (
    RECOVERY,
    Base,
    Body,
    Change,
    Configured,
    Entry,
    Erased,
    JournalError,
    Progress,
)
from consumers.journal.examples import Kept
from stream_nb.core import Model, Steps
from stream_nb.encoder import new_model
from stream_nb.fitted import Weights
from stream_nb.model_file import check_fingerprint
from stream_nb.precision import TrackRecord
from stream_nb.settings import ModelSettings

_CHANGES_AT_ONCE = 200  # kept small, as requests to the server wait while changes are applied


class Recount(Exception):
    """Raised to have the model rebuilt when a format 1 journal changes the feature settings."""

    def __init__(self, version: int, settings: ModelSettings) -> None:
        self.version = version
        self.settings = settings

    def empty_state(self) -> JournalState:
        return JournalState(new_model(self.settings, fits_itself=False), self.version)


def steps_for(changes: Iterable[Change], by_people: list[int] | None = None) -> Steps:
    """Turn changes into the model's steps.

    If the list `by_people` is given, two kinds of label are scored before they are learned: an
    example's first label (unless it is a seed), and a person's label that replaces a machine's.
    The positions of people's labels are added to the list, for the accuracy that `status` shows.
    """
    steps = Steps()
    for _, _, before, after in changes:
        old, new = before and before.learned, after and after.learned
        was_taught = before and old and not before.vote.machine
        is_first = bool(after and after.vote.is_persons and not was_taught)
        if before and after and (old, before.vector) == (new, after.vector) and not is_first:
            continue
        if before and old:
            steps.unlearn(*old, vector=before.vector)
        if after and new:
            if by_people is not None and is_first:
                by_people.append(len(steps))
            scored = by_people is not None and (is_first or (after.vote.machine and not old))
            steps.learn(*new, scored=scored, vector=after.vector)
    return steps


def refit(model: Model) -> Weights | None:
    """Fit the weights again, if the model has any."""
    if not (model.settings.weighted and model.classes):
        return None
    weights = model.fit()
    model.set_weights(weights)
    return weights


def reconfigured(model: Model, settings: ModelSettings) -> Model:
    """Apply settings to a model. If they change its features, return a new, empty model."""
    if not model.settings.counts_alike(settings):
        return new_model(settings, fits_itself=False)
    model.set_decisions(settings)
    return model


class JournalState:
    """The model and the learner's progress, as of the last entry applied.

    One thread applies entries. Others may use `model` and `version` while they hold `lock`.
    """

    def __init__(self, model: Model | None = None, settled_until: float = 0) -> None:
        """The settings and weights in entries before the version `settled_until` are ignored."""
        self.model = model or new_model(ModelSettings.of(), fits_itself=False)
        self.next_model: Model | None = None  # being rebuilt from a full listing of the examples
        self.version = 0
        self.offset = 0  # the journal offset to read next
        self.journal_id = ""
        self.progress = Progress()
        # The hashes of erased ids. After loading a snapshot, this holds only ids erased since then.
        self.erased: set[str] = set()
        self.lock = Lock()
        self._settled_until = settled_until

    def apply(self, entries: Iterable[Entry], judge: bool = False) -> list[bool | None]:
        """Apply journal entries. With `judge`, test the model on people's labels before learning.

        Return, for `AccuracyTracker`, whether each tested answer was right (None for no answer).
        """
        verdicts = []
        for kind, alike in groupby(entries, lambda entry: type(entry.body)):
            run = list(alike)
            size = {Change: _CHANGES_AT_ONCE, Kept: len(run)}.get(kind, 1)
            for start in range(0, len(run), size):
                seqs, bodies = zip(*run[start : start + size], strict=True)
                if kind is Kept:
                    self._count(bodies)
                with self.lock:
                    if kind is Change:
                        verdicts += self._change(bodies, judge)
                    else:
                        self._apply_other(seqs[0], bodies[0])
                    self.version = seqs[-1]
        return verdicts

    def _count(self, kept: Sequence[Kept]) -> None:
        if self.next_model is None:
            raise JournalError(f"entry {self.version + 1} belongs to no base. {RECOVERY}")
        self.next_model.run(steps_for(Change(id, key, None, example) for id, key, example in kept))

    def _change(self, changes: Sequence[Change], judge: bool) -> list[bool | None]:
        rows: list[int] = []
        steps = steps_for(changes, rows if judge else None)
        results = self.model.run(steps)
        if results.not_unlearned.any() and not self.model.has_evicted:
            raise JournalError(
                f"after version {self.version}, the counts do not hold an example that is to be "
                f"unlearned: its text no longer gives the features that it did. {RECOVERY}"
            )
        answers, labels = results.answers, steps.labels
        scored = (row for row in rows if results.trained[row])
        return [None if answers[row] is None else answers[row] == labels[row] for row in scored]

    def _apply_other(self, seq: int, body: Body) -> None:
        settled = seq < self._settled_until
        if isinstance(body, Progress):
            self.progress = body
        elif isinstance(body, Erased):
            self.erased.update(body.hashes)
        elif isinstance(body, Weights) and not settled:
            self.model.set_weights(body)
        elif isinstance(body, TrackRecord) and not settled:
            self.model.set_track_record(body)
        elif isinstance(body, Base):
            settings = self.model.settings if settled else body.settings
            self.next_model = new_model(settings, fits_itself=settled)
        elif isinstance(body, Configured):
            if body.ends_base and self.next_model:
                self.model = self.next_model
            self.journal_id, self.next_model = body.journal_id, None
            if not settled:
                self._configure(seq, body)

    def _configure(self, seq: int, body: Configured) -> None:
        model = reconfigured(self.model, body.settings)
        if seq > 1 and model is not self.model:
            raise Recount(seq, body.settings)
        check_fingerprint(model, body.fingerprint, "the journal")
        if body.weights:
            model.set_weights(body.weights)
        self.model = model
