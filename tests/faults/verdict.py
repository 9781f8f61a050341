"""What is wrong with a finished fault run, as a `read_committed` reader sees it."""

from collections import Counter

from consumers.journal import JournalError
from consumers.journal.state import JournalState
from tests.consumers.pipeline import counts, not_their_versions_answers, trained


def problems(pipeline, load):
    labels = pipeline.read("labels")
    letters = [letter["value"].encode() for letter in pipeline.read("dead_letters")]
    found = [
        *_lost_or_doubled("labels", [label["id"] for label in labels], list(load.texts)),
        *_lost_or_doubled("dead letters", letters, load.unusable),
    ]
    try:
        entries = pipeline.entries()
    except JournalError as error:
        return [*found, str(error)]
    state = JournalState()
    state.apply(entries)
    expected = counts(trained(state.model.settings, load.examples))
    for name, model in {"journal": state.model, "snapshot": pipeline.state().model}.items():
        if counts(model) != expected:
            found.append(f"the {name}'s counts are not those of the final labels")
    if wrong := not_their_versions_answers(labels, entries, lambda label: load.texts[label["id"]]):
        found.append(f"{len(wrong)} labels are not what their model version gives")
    return found


def _lost_or_doubled(name, written, expected):
    if lost := (Counter(expected) - Counter(written)).total():
        yield f"{lost} {name} lost"
    if doubled := (Counter(written) - Counter(expected)).total():
        yield f"{doubled} {name} doubled"
