"""What is wrong with a finished fault run, as a `read_committed` reader sees it."""

import json
from collections import Counter, defaultdict

from consumers.brokers.ranges import tail
from consumers.journal import Base, Change, Configured
from consumers.journal.state import JournalState
from consumers.rescorer import HEADER
from consumers.teacher.settings import NAME, NO_CLASS
from consumers.times import DAY_MS
from stream_nb.label_records import labelled
from tests.consumers.pipeline import counts, trained
from tests.faults.unreliable import opinion
from tests.faults.workload import ERASED_WORD


def verdict(deployment):
    """The problems found, and a line on what was looked at."""
    pipeline, load = deployment.pipeline, deployment.load
    messages, feedback = pipeline.records("messages"), pipeline.records("feedback")
    by_rescore, letters = defaultdict(list), pipeline.read("dead_letters")
    for record in pipeline.records("labels"):
        by_rescore[int(dict(record.headers or ()).get(HEADER, 0))].append(json.loads(record.value))
    labels = by_rescore.pop(0, [])  # the live scorers' and the teachers'
    rescored = [(number, label) for number, its in by_rescore.items() for label in its]
    readable = {r.source: r for r in messages if b'"text"' in r.value}
    unusable = [r.source for r in messages + feedback if b'"bad"' in r.value]
    # Whether a late correction is outranked depends on which partition is read first.
    outranked = {letter["source"] for letter in letters if letter["reason"] == "outranked"}
    problems = [
        *deployment.problems,
        *_lost_or_doubled("labels", [label["source"] for label in labels], list(readable)),
        *_lost_or_doubled(
            "dead letters", [each["source"] for each in letters], [*unusable, *outranked]
        ),
        *_routing_problems(pipeline, labels, readable),
        *_lost_or_doubled(
            "rescored labels",
            [(number, label["source"]) for number, label in rescored],
            list(_to_rescore(deployment.rescores, messages, readable)),
        ),
    ]
    journals, checked, wrong = [*deployment.journals, pipeline.entries()], set(), 0
    by_teacher = [label for label in labels if label.get("by") == NAME]
    taught = {label["id"]: label["label"] for label in by_teacher if label["label"]}
    if deployment.stand_in:
        problems += _teacher_problems(deployment, by_teacher, feedback, journals)
    labels += [label for _, label in rescored]

    by_version = defaultdict(list)
    for label in labels:
        if label.get("by") != NAME:
            by_version[label["model_version"]].append(label)
    for entries in journals:
        for state in _states(entries, by_version):
            given = by_version.get(state.version, [])
            wrong += _not_its_answers(state, given, load.texts)
            checked.add(state.version)
    if wrong:
        problems.append(f"{wrong} labels are not what their model version gives")

    expected = counts(trained(state.model.settings, load.examples(taught)))
    for name, model in {"journal": state.model, "snapshot": pipeline.state().model}.items():
        if counts(model) != expected:
            problems.append(f"the {name}'s counts are not those of the final labels")
    if any(ERASED_WORD.encode() in record.value for record in pipeline.records("journal")):
        problems.append("the journal holds text that was erased")
    return problems, (
        f"{len(messages):,} messages and {len(feedback):,} feedback records;"
        f" {len(labels):,} labels, {len(rescored):,} of them by {len(by_rescore)} rescores;"
        f" {sum(len(by_version.get(version, ())) for version in checked):,} labels checked against"
        f" their model; model version {state.version:,}"
        + (_teacher_summary(deployment, by_teacher, taught) if deployment.stand_in else "")
    )


def _teacher_problems(deployment, by_teacher, feedback, journals):
    texts, stand_in = deployment.load.texts, deployment.stand_in
    if not by_teacher:
        yield "the teacher gave no labels"
    if wrong := sum((r["label"] or NO_CLASS) != opinion(texts[r["id"]]) for r in by_teacher):
        yield f"{wrong} of the teacher's labels are not what its server answered"

    def labels_in(rows):
        return [(row["id"], row["source"], row["label"]) for row in rows if row["label"]]

    sent = [json.loads(record.value) for record in feedback if b'"machine"' in record.value]
    yield from _lost_or_doubled(
        "feedback records of the teacher", labels_in(sent), set(labels_in(by_teacher))
    )

    calls = stand_in.calls + stand_in.trials
    days = {call.time * 1000 // DAY_MS for call in calls}
    if len(calls) > (cap := deployment.pipeline.settings.teacher.calls_per_day * len(days)):
        yield f"the teacher's server received {len(calls)} calls, and the cap is {cap}"

    if replaced := {
        body.id
        for entries in journals
        for _, body in entries
        if isinstance(body, Change) and body.before and body.after
        if body.before.vote.is_persons and body.after.vote.machine
    }:
        yield f"{len(replaced)} of people's labels were replaced by the teacher's"


def _teacher_summary(deployment, by_teacher, taught):
    people, stand_in = deployment.load.labels, deployment.stand_in
    disputed = sum(people.get(id, label) != label for id, label in taught.items())
    return (
        f"; {len(by_teacher):,} labels by the teacher, {disputed:,} of them against a person's;"
        f" {len(stand_in.calls + stand_in.trials):,} calls, with {dict(stand_in.mishaps)}"
    )


def _to_rescore(rescores, messages, readable):
    """Each rescore's number, with the source of each message in its range."""
    for number, (since_ms, ends, _) in enumerate(rescores, 1):
        begun = set()
        for record in messages:
            if record.timestamp_ms >= since_ms:
                begun.add(record[:2])
            is_in_range = record[:2] in begun and record.offset < ends[record[:2]]
            if is_in_range and record.source in readable:
                yield number, record.source


def _routing_problems(pipeline, labels, readable):
    routes = pipeline.settings.output.routes
    expected = [
        (routes.get(label["label"], routes["*"]), *readable[source][4:6])
        for source, label in {label["source"]: label for label in labels}.items()
    ]
    copies = [
        (topic, record.key, record.value)
        for topic in routes.values()
        for records in tail(pipeline.broker, topic, until_idle=True)
        for record in records
    ]
    return _lost_or_doubled("routed copies", copies, expected)


def _states(entries, versions):
    """The state at each of the versions that these entries can make, and then at their end."""
    start = whole = 0
    if entries[0].seq > 1:  # their history has been deleted, so begin at the first whole base
        bodies = [entry.body for entry in entries]
        whole = next(n for n, b in enumerate(bodies) if isinstance(b, Configured) and b.ends_base)
        start = max(n for n in range(whole) if isinstance(bodies[n], Base))
    state = JournalState()
    for end in range(whole + 1, len(entries) + 1):
        if entries[end - 1].seq in versions or end == len(entries):
            state.apply(entries[start:end])
            start = end
            yield state


def _not_its_answers(state, labels, texts):
    ids, sources = [label["id"] for label in labels], [label["source"] for label in labels]
    again = labelled(state.model.score([texts[id] for id in ids]), ids, sources, state.version)
    return sum(json.loads(its) != label for label, its in zip(labels, again, strict=True))


def _lost_or_doubled(name, written, expected):
    if lost := (Counter(expected) - Counter(written)).total():
        yield f"{lost} {name} lost"
    if doubled := (Counter(written) - Counter(expected)).total():
        yield f"{doubled} {name} doubled"
