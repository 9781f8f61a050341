"""The alert rules fire when they should and only then, and they name metrics that exist."""

import json
import os
import re
import shutil
import subprocess
from itertools import accumulate
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from consumers.monitor import Monitor
from consumers.scorer import Scorer
from stream_nb.label_records import REASONS
from tests.consumers.brokers.support import until
from tests.consumers.pipeline import Pipeline

RULES = Path(__file__).parent.parent / "configs" / "alerts.yml"
CHANGE, END = 60, 70  # in minutes
ALERTS = re.findall(r"alert: StreamNB(\w+)", RULES.read_text())


def series(name, values, **labels):
    listed = ",".join(f'{key}="{value}"' for key, value in ({"job": "j"} | labels).items())
    return {"series": f"stream_nb_{name}{{{listed}}}", "values": " ".join(map(str, values))}


def counter(name, before, after, **labels):
    """A counter with a rate a minute before the change, and after. None means that it is absent."""
    rising = [*accumulate([before or 0] * CHANGE + [after] * (END - CHANGE + 1))]
    return series(name, ["_"] * CHANGE + rising[CHANGE:] if before is None else rising, **labels)


def gauge(name, before, after, **labels):
    return series(name, [before] * CHANGE + [after] * (END - CHANGE + 1), **labels)


def answers(label, before, after, **labels):
    """The same answers from each of two scorers."""
    labels = {"role": "scorer", **({"label": label} if label else {}), **labels}
    return [counter("labels_total", before, after, instance=n, **labels) for n in "12"]


def scorer(lag_after, rate_after):
    return [
        gauge("lag_records", 50, lag_after, role="scorer"),
        counter("records_total", 6000, rate_after, role="scorer", topic="messages"),
    ]


def letters(before, after):
    return [counter("dead_letters_total", before, after, role="scorer", reason="no_text")]


GOOD = answers("good", 100, 100)
ACME = answers("good", 10, 10, brand="acme") + answers("bad", 2, 20, brand="acme")
OTHER = answers("good", 500, 500, brand="other") + answers("bad", 100, 100, brand="other")
# Each case's series, and the alerts that must be firing at its end, each with its own labels.
CASES = {
    "more of everything": (
        answers("good", 100, 500)
        + answers("bad", 10, 50)
        + answers("", 30, 150, reason="low_confidence")
        + answers("good", 3, 15, reason="unfamiliar"),
        {},
    ),
    "a spike": (GOOD + answers("bad", 10, 50), {"LabelSpike": {"label": "bad"}}),
    "a spike in the commonest label": (
        answers("good", 40, 40) + answers("bad", 60, 400),
        {"LabelSpike": {"label": "bad"}},
    ),
    "a new label": (GOOD + answers("bad", None, 50), {"LabelSpike": {"label": "bad"}}),
    "too few for a spike": (answers("good", 2, 2) + answers("bad", 0, 0.5), {}),
    "a new pipeline": (answers("good", None, 100) + answers("", None, 100), {}),
    "one small brand": (ACME + OTHER, {"LabelSpike": {"label": "bad", "brand": "acme"}}),
    "abstentions": (GOOD + answers("", 10, 50, reason="low_confidence"), {"AbstentionsRising": {}}),
    "unfamiliar": (GOOD + answers("good", 2, 15, reason="unfamiliar"), {"UnfamiliarRising": {}}),
    "steady dead letters": (letters(20, 20), {}),
    "more dead letters": (letters(1, 20), {"DeadLettersRising": {"reason": "no_text"}}),
    "a first burst of dead letters": (
        [gauge("dead_letters_total", "_", 500, reason="no_text")],
        {"DeadLettersRising": {"reason": "no_text"}},
    ),
    "an idle learner": ([gauge("learner_up", 1, 1)], {}),
    "a dead learner": ([gauge("learner_up", 1, 0)], {"LearnerDead": {}}),
    "busy and keeping up": (scorer(3000, 6000), {}),
    "behind": (scorer(50_000, 6000), {"Lagging": {"role": "scorer"}}),
    "stuck": (scorer(500, 0), {"Lagging": {"role": "scorer"}}),
}


def promtool_test(name, inputs, firing):
    expected = [{"alertname": f"StreamNB{alert}"} | labels for alert, labels in firing.items()]
    samples = [
        {"labels": "{" + ",".join(f'{k}="{v}"' for k, v in labels.items()) + "}", "value": 1}
        for labels in expected
    ]
    query = 'sum without (job, severity, alertstate) (ALERTS{alertstate="firing"})'
    return {
        "name": name,
        "interval": "1m",
        "input_series": inputs,
        "promql_expr_test": [
            {"expr": query, "eval_time": f"{CHANGE - 1}m", "exp_samples": []},
            {"expr": query, "eval_time": f"{END - 1}m", "exp_samples": samples},
        ],
    }


def test_each_alert_fires_in_its_own_cases_and_in_no_other(tmp_path):
    if not shutil.which("promtool") and os.environ.get("CI") != "true":
        pytest.skip("promtool is not installed")
    assert {alert for _, firing in CASES.values() for alert in firing} == set(ALERTS)
    tests = [promtool_test(name, *case) for name, case in CASES.items()]
    (file := tmp_path / "tests.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": tests})
    )
    done = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_scorer_exports_every_metric_that_the_rules_name(tmp_path):
    named, monitor = set(re.findall(r"stream_nb_\w+", RULES.read_text())), Monitor()

    def exported():
        families = text_string_to_metric_families(monitor.metrics().decode())
        return {sample.name: sample for family in families for sample in family.samples}

    with Pipeline(str(tmp_path / "broker"), None, "test", tmp_path) as pipeline:
        pipeline.learn({"text": "good", "label": "up"}, {"text": "bad", "label": "down"})
        pipeline.send("messages", [b"good", b""])
        with pipeline.in_background(Scorer(pipeline.settings, monitor.gauges("scorer"))):
            until(lambda: named <= exported().keys())
    assert set(re.findall(r'reason="(\w+)"', RULES.read_text())) <= set(REASONS)
    samples = exported()
    assert samples["stream_nb_learner_up"].value == 0
    assert samples["stream_nb_labels_total"].labels.keys() == {"role", "label", "reason"}
