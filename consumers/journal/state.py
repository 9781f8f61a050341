"""The model at one version of the journal. Whoever applies the same entries has the same model."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from consumers.journal import Change, Configured, Entry, Progress
from stream_nb.content import Content
from stream_nb.core.model import Model
from stream_nb.core.steps import LEARN, SCORE, UNLEARN
from stream_nb.fitted import Weights
from stream_nb.model_file import check_fingerprint
from stream_nb.settings import ModelSettings


class Recount(Exception):
    """The settings now make other features, so the examples must be counted again."""

    def __init__(self, version: int, settings: ModelSettings) -> None:
        self.version = version
        self.settings = settings


class Steps:
    """What changes ask of a model, in the columns that `Model.run` takes."""

    def __init__(self) -> None:
        self.contents: list[Content] = []
        self.actions: list[int] = []
        self.labels: list[str | None] = []

    def add(self, action: int, content: Content, label: str | None = None) -> None:
        self.actions.append(action)
        self.contents.append(content)
        self.labels.append(label)

    def add_change(self, change: Change, judge: bool = False) -> None:
        """With `judge`, an example's first real label is scored before it is learned."""
        before = change.before.learned if change.before else None
        after = change.after.learned if change.after else None
        if before == after:
            return
        if before:
            self.add(UNLEARN, *before)
        if after:
            first = judge and not before and change.after is not None and not change.after.seed
            self.add(LEARN | SCORE if first else LEARN, *after)


class JournalState:
    def __init__(self, model: Model | None = None, settled_until: int = 0) -> None:
        """Entries before `settled_until` give examples only, and no settings or weights."""
        self.model = model or Model(ModelSettings.of(), fits_itself=False)
        self.version = 0
        self.offset = 0  # no later than the next entry's, and past the last one's
        self.journal_id = ""
        self.progress = Progress()
        self._settled_until = settled_until

    @classmethod
    def counting_again(cls, settings: ModelSettings, version: int) -> "JournalState":
        return cls(Model(settings, fits_itself=False), settled_until=version)

    def apply(self, entries: Iterable[Entry]) -> None:
        for is_change, run in groupby(entries, lambda entry: isinstance(entry.body, Change)):
            if is_change:
                self.apply_changes([body for _, body in run if isinstance(body, Change)])
            else:
                for entry in run:
                    self._apply_other(entry)

    def apply_changes(self, changes: Sequence[Change], judge: bool = False) -> list[bool]:
        """With `judge`, returns whether the model was right about each newly labelled example."""
        steps = Steps()
        for change in changes:
            steps.add_change(change, judge)
        results = self.model.run(steps.contents, steps.actions, steps.labels)
        self.version += len(changes)
        answers = [*results.labels, None]
        judged = zip(results.choices.tolist(), steps.labels, results.trained.tolist(), strict=True)
        return [
            answers[choice] == label for choice, label, trained in judged if trained and choice >= 0
        ]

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
        if seq == 1:
            self.model = Model(body.settings, fits_itself=False)
        elif self.model.settings.counts_alike(body.settings):
            self.model.set_decisions(body.settings)
        else:
            raise Recount(seq, body.settings)
        check_fingerprint(self.model, body.fingerprint, "the journal")
