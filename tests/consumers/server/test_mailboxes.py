"""Many users behind one spamd: a user's reports decide their own mail, and little of others'."""

import json
import random
from itertools import product

import pytest

from consumers.server.mailboxes import Mailboxes
from stream_nb import read_message
from stream_nb.content import parts_of
from stream_nb.core import Model, Step
from stream_nb.settings import ModelSettings
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import counts
from tests.consumers.server.test_spamd import ask, request, spamc
from tests.stream_nb.support import trained

GOOD, BAD = "minutes of the planning meeting", "win a cheap prize and free pills"
LIST = "List-Id: Gardeners <garden.lists.example>"


def mail(number, sender, words=GOOD, *headers, origin="192.0.2.1"):
    lines = [
        f"Received: from out.example ([{origin}]) by mx.example.org",
        f"From: {sender}",
        "To: staff@example.org",
        f"Message-ID: <{number}@example.com>",
        f"Subject: {words}",
    ]
    return "\n".join([*lines, *headers, "", f"{words} n{number}\n"]).encode()


def issue(number, words=GOOD, **options):
    return mail(number, f"Shop <offer-{number}@news.shop.example>", words, **options)


def report(user, label, raw):
    id, content = read_message(raw)
    text, headers = parts_of(content)
    fields = {"id": id, "text": text, "headers": headers, "label": label}
    return fields | {"by": user, "own_mail": True}


def tell(address, user, kind, *mails):
    for raw in mails:
        headers = f"User: {user}", f"Message-class: {kind}", "Set: local"
        assert b"DidSet" in ask(address, request("TELL", raw, *headers))


def symbol(address, user, raw):
    answer = ask(address, request("SYMBOLS", raw, f"User: {user}"))
    return answer.rpartition(b"STREAM_NB_")[2].decode()


def mailboxes(pipeline):
    found = Mailboxes()
    found.follow([], pipeline.state().version, pipeline.broker, pipeline.topics.journal)
    return found


def headers_of(raw):
    return parts_of(read_message(raw).content)[1]


def labels(found, user, raw):
    return sorted(found.labels(user, headers_of(raw)))


@pytest.fixture
def spamd(pipeline, serve):
    pipeline.learn(
        *(
            report(None, label, mail(f"{label}{n}", f"p{n}@{label}.example", words))
            for label, words in [("ham", GOOD), ("spam", BAD)]
            for n in range(20)
        )
    )
    return serve(spamd="0", allow_tell=True).spamd


@pytest.mark.parametrize(
    ("kind", "words", "theirs", "others"),
    [("spam", GOOD, "USER_SPAM", "HAM"), ("ham", BAD, "USER_HAM", "SPAM")],
)
def test_reports_decide_a_senders_mail_for_that_user_alone_until_rolled_back(
    pipeline, spamd, kind, words, theirs, others
):
    before, later = counts(pipeline.state().model), issue(99, words)
    tell(spamd, "Zoë", kind, *(issue(n, words) for n in range(6)))
    assert [symbol(spamd, user, later) for user in ("ZOË", "bob", "")] == [theirs, others, others]
    assert counts(pipeline.state().model) == before
    pipeline.command("rollback", "--by", "Zoë")
    until(lambda: symbol(spamd, "Zoë", later) == others)


def test_one_learned_report_does_not_junk_a_new_senders_mail_by_its_footer():
    known = [
        (read_message(mail(f"{label}{n}", f"p{n}@{label}.example", words)).content, label)
        for label, words in [("ham", GOOD), ("spam", BAD)]
        for n in range(400)
    ]
    footer = " ".join(f"w{n}" for n in range(80)).encode()
    reported, later = (
        read_message(mail(n, "Shop <news@shop.example>") + footer).content for n in (1000, 1001)
    )
    clf = trained(known, thresholds={"spam": 0.95})  # as in email.toml
    assert clf.predict_one(later) == "ham"
    clf.learn_one(reported, "spam")
    assert [clf.predict_one(reported), clf.predict_one(later)] == ["spam", "ham"]


def test_one_users_spam_reports_count_against_their_sender_once_a_second_user_agrees(
    pipeline, spamd
):
    def answer(user, raw):
        return ask(spamd, request("REPORT", raw, f"User: {user}"))

    words = " ".join(f"w{n}" for n in range(80))
    later, copycat = issue(99, words), mail(98, "new@other.example", words)
    before = answer("bob", later)
    assert b"STREAM_NB_HAM" in before and symbol(spamd, "bob", copycat) == "HAM"
    tell(spamd, "ann", "spam", *(issue(n, words) for n in range(3)))
    assert answer("bob", later) == before
    assert symbol(spamd, "ann", later) == symbol(spamd, "bob", copycat) == "SPAM"
    tell(spamd, "cat", "spam", issue(3, words))
    assert symbol(spamd, "bob", later) == "SPAM"
    pipeline.command("rollback", "--by", "cat")
    until(lambda: symbol(spamd, "bob", later) == "HAM")
    assert symbol(spamd, "ann", later) == "SPAM"
    pipeline.command("rollback", "--by", "ann")  # the last rollback refitted the weights with hers
    until(lambda: answer("bob", later) == before)


def test_a_report_that_ordinary_feedback_agrees_with_is_not_left_out(pipeline):
    pipeline.learn(report(None, "spam", issue(0)))
    pipeline.learn(*(report("ann", "spam", issue(n)) for n in range(2)))
    found = mailboxes(pipeline).unconfirmed("bob", headers_of(issue(9)), "spam")
    assert [step.content for step in found] == [read_message(issue(1)).content]


@pytest.mark.parametrize("max_features", [100_000, 500])
def test_leaving_examples_out_restores_the_counts_even_after_an_eviction(max_features):
    model = Model(ModelSettings.of(max_features=max_features), fits_itself=False)
    contents = [read_message(issue(n)).content for n in range(100)]
    model.learn(contents[:-1], ["ham"] * 97 + ["spam"] * 2)
    before = counts(model)
    examples = [Step(content, "spam", change=1) for content in contents[-3:]]
    results = model.score_without(contents[-2:-1], examples)
    assert model.has_evicted == (max_features == 500)
    assert model.has_evicted or results.labels == ["ham"]
    assert counts(model) == before


def test_a_restarted_server_knows_the_reports_from_its_first_answer(pipeline, spamd, serve):
    tell(spamd, "ann", "spam", *map(issue, range(4)))
    pipeline.command("compact", "--keep", "0", "--yes")
    until(lambda: pipeline.state().progress.base)
    assert symbol(serve(learner=False).spamd, "ann", issue(99)) == "USER_SPAM"
    tell(spamd, "bob", "spam", *map(issue, range(4)))
    assert symbol(spamd, "ann", issue(99)) == symbol(spamd, "bob", issue(99)) == "USER_SPAM"


def test_a_forged_from_gains_nothing_from_another_network(spamd):
    tell(spamd, "ann", "ham", *(mail(n, "friend@home.example", BAD) for n in range(4)))
    assert symbol(spamd, "ann", mail(8, "friend@home.example", BAD)) == "USER_HAM"
    for forged in [
        mail(9, "friend@home.example", BAD, origin="203.0.113.9"),
        mail(9, '"friend@home.example" <other@bad.example>', BAD),
    ]:
        assert symbol(spamd, "ann", forged) == "SPAM"


def test_one_rescued_mail_ends_a_senders_junking(spamd):
    tell(spamd, "ann", "spam", *map(issue, range(6)))
    tell(spamd, "ann", "ham", issue(6))
    assert symbol(spamd, "ann", issue(99)) == "HAM"


def test_forget_withdraws_only_that_users_reports(pipeline, spamd):
    for user, kind in ("ann", "spam"), ("bob", "spam"), ("bob", "ham"), ("bob", "forget"):
        assert spamc(spamd, "-u", user, "-L", kind, given=issue(1))[0] == 0
    found = mailboxes(pipeline)
    assert [labels(found, user, issue(1)) for user in ("ann", "bob")] == [["spam"], []]
    assert pipeline.classes() == {"ham": 20, "spam": 21}


@pytest.mark.parametrize(
    ("sender", "headers", "reported"),
    [
        ("P{0} <p{0}@gmail.com>", [], 10),
        ("P{0} <p{0}@example.org>", [], 10),  # the recipients' own domain
        ("P{0} <p{0}@firm.example>", [LIST], 10),
        ("P{0} via Gardeners <garden@lists.example>", [LIST], 10),
        ("P{0} <p{0}@unheard-of.example>", [], 3),
    ],
)
def test_spam_from_a_shared_domain_or_a_list_junks_only_its_author(
    pipeline, sender, headers, reported
):
    def post(number, author):
        return mail(number, sender.format(author), BAD, *headers)

    pipeline.learn(*(report("ann", "spam", post(n, n)) for n in range(reported)))
    found = mailboxes(pipeline)
    assert labels(found, "ann", post(98, 0)) == ["spam"]
    assert labels(found, "ann", post(99, 99)) == []
    assert pipeline.classes() == {"spam": reported}


def test_every_recipient_of_one_mail_keeps_their_report(pipeline):
    users = [f"user{n}" for n in range(50)]
    pipeline.learn(*(report(user, "spam", issue(1)) for user in users))
    found = mailboxes(pipeline)
    assert all(labels(found, user, issue(1)) == ["spam"] for user in users)


def test_a_held_report_leaves_the_label_before_it_counted(pipeline):
    pipeline.learn(*(report(None, "ham", issue(n)) | {"seed": True} for n in range(5)))
    pipeline.learn(*(report("ann", "spam", issue(n)) for n in range(3)))
    assert pipeline.classes() == {"ham": 2, "spam": 3}
    pipeline.learn(report("ann", "spam", issue(3)))
    assert pipeline.classes() == {"ham": 5}


@pytest.mark.parametrize("seed", range(3))
def test_counts_and_reports_follow_from_the_votes_in_force(pipeline, seed):
    """Compare with a plain list of the votes, through every way of changing or keeping them."""
    chance, users = random.Random(seed), ["ann", "bob", "cat"]
    mails = [mail(n, f"news@shop{n % 2}.example") for n in range(12)]
    votes, erased, versions = [], set(), []  # each vote is a user, a mail's number and a label

    def check():
        latest = {(user, n): label for user, n, label in votes}

        def alike(user, n):
            return sorted(v for (u, m), v in latest.items() if u == user and m % 2 == n % 2)

        counted = {
            n: label for user, n, label in votes if alike(user, n).count(latest[user, n]) <= 3
        }
        assert pipeline.has_learned(
            *((read_message(mails[n]).content, label) for n, label in counted.items())
        )
        found = mailboxes(pipeline)
        assert all(labels(found, u, mails[n]) == alike(u, n) for u in users for n in (0, 1))
        for user, n in product(users, (0, 1)):
            reporters = [u for u in users if "spam" in alike(u, n)]
            is_lone = len(reporters) == 1 and reporters != [user]
            expected = [m for m in counted if m % 2 == n and counted[m] == "spam" and is_lone]
            left_out = found.unconfirmed(user, headers_of(mails[n]), "spam")
            assert {s.content for s in left_out} == {
                read_message(mails[m]).content for m in expected
            }

    for step in chance.sample(["by", "to", "erase", "compact", "cache", "restore"], 6):
        feedback = []
        for _ in range(25):
            user, n = chance.choice(users), chance.choice(sorted(set(range(12)) - erased))
            theirs = [at for at, vote in enumerate(votes) if vote[:2] == (user, n)]
            action = chance.choice(["spam"] * 4 + ["ham"] + ["undo", None] * bool(theirs))
            feedback.append(report(user, action, mails[n]) | {"undo": action == "undo"})
            for at in {"undo": theirs[-1:], None: theirs[::-1]}.get(action, []):
                del votes[at]
            is_retry = [vote for vote in votes if vote[1] == n][-1:] == [(user, n, action)]
            votes += [(user, n, action)] * (action in ("spam", "ham") and not is_retry)
        pipeline.send("feedback", feedback, keys=[b"in order"] * len(feedback))
        pipeline.learn()
        check()
        versions.append((pipeline.state().version, list(votes)))
        if step == "by":
            pipeline.command("rollback", "--by", user)
            votes = [vote for vote in votes if vote[0] != user]
        elif step == "to":
            version, votes = versions[0]
            pipeline.command("rollback", "--to", version)
        elif step == "erase":
            pipeline.command("erase", feedback[-1]["id"], "--yes")
            votes, erased, versions = [vote for vote in votes if vote[1] != n], {n}, []
        elif step == "compact":
            pipeline.command("compact", "--keep", "0", "--yes")
            versions = []
        elif step == "cache":
            pipeline.delete_cache()
        else:
            pipeline.command("backup", pipeline.folder / "backup")
            pipeline.configure(prefix=f"{pipeline.settings.prefix}-restored")
            pipeline.topics, versions = pipeline.settings.topics, []
            pipeline.command("restore", pipeline.folder / "backup")
        pipeline.learn()
        check()
    assert pipeline.reasons() == []


def test_examples_prints_reports_as_reports(pipeline):
    pipeline.learn(report("ann", "spam", issue(1)))
    assert json.loads(pipeline.command("examples").stdout)["own_mail"] is True
