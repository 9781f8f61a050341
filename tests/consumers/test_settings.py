import os
from pathlib import Path

import pytest

from consumers.settings import load_settings
from consumers.times import moment, now_ms
from stream_nb.errors import SettingsError
from stream_nb.settings import ModelSettings

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.fixture(autouse=True)
def setenv(monkeypatch):
    for name in [name for name in os.environ if name.startswith("STREAM_NB_")]:
        monkeypatch.delenv(name)
    return monkeypatch.setenv


def test_defaults_then_file_then_variables_then_flags(tmp_path, setenv):
    config = tmp_path / "c.toml"
    config.write_text(
        '\ufeffprefix = "f"\nbroker = "f"\nlog_format = "json"\n[learner]\nmax_waiting = 5'
    )
    setenv("STREAM_NB_PREFIX", "v")
    setenv("STREAM_NB_BROKER", "v")
    setenv("STREAM_NB_LEARNER__FORGET_AFTER", "2d")
    setenv("STREAM_NB_TOPICS__LABELS", "mine")
    settings = load_settings(config, {"broker": "flag"})
    assert (settings.client, settings.log_format, settings.broker) == (None, "json", "flag")
    assert (settings.learner.max_waiting, settings.learner.forget_after) == (5, 172_800)
    assert (settings.topics.dead_letters, settings.topics.labels) == ("v.dead-letters", "mine")
    assert (settings.scorer.group, settings.learner.transactional_id) == ("v.scorers", "v.learner")


def test_model_values_may_be_json_and_passwords_never_are(setenv):
    setenv("STREAM_NB_MODEL__LEXICON", "false")
    for key, value in {"MECHANISM": "PLAIN", "USERNAME": "u", "PASSWORD": "[1]"}.items():
        setenv(f"STREAM_NB_KAFKA__SASL__{key}", value)
    settings = load_settings(flags={"model.labels": '["a", "b"]', "model.thresholds.a": "0.9"})
    assert settings.model == {"lexicon": False, "labels": ["a", "b"], "thresholds": {"a": 0.9}}
    assert settings.kafka.sasl.password.get_secret_value() == "[1]"


def test_any_table_or_list_may_be_json(setenv):
    setenv("STREAM_NB_TOPICS", '{"labels": "mine"}')
    flags = {"learner": '{"max_waiting": 5}', "learner.forget_after": "1d", "broker": "[::1]:9092"}
    settings = load_settings(flags=flags)
    assert (settings.learner.max_waiting, settings.learner.forget_after) == (5, 86_400)
    assert (settings.topics.labels, settings.broker) == ("mine", "[::1]:9092")
    assert settings.learner.transactional_id == "stream-nb.learner"


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ({"brokr": "x"}, "unknown setting 'brokr'"),
        ({"learner.forget": "1d"}, "unknown setting 'learner.forget'"),
        ({"model.alhpa": "1"}, "unknown setting 'alhpa'"),
        ({"learner.forget_after": "soon"}, "learner.forget_after"),
        ({"topics.labels": "stream-nb.messages"}, "a topic of its own"),
        ({"prefix": "a b"}, "prefix"),
    ],
)
def test_a_wrong_setting_is_named(flags, error):
    with pytest.raises(SettingsError, match=error):
        load_settings(flags=flags)


def test_an_unknown_variable_is_named_unless_kubernetes_set_it(setenv):
    for name in "SERVICE_HOST", "PORT", "PORT_9464_TCP_ADDR", "SCORER_SERVICE_PORT":
        setenv(f"STREAM_NB_{name}", "1")
    setenv("STREAM_NB_MONITOR__PORT", "7")
    assert load_settings().monitor.port == 7
    setenv("STREAM_NB_BROKERS", "x")
    with pytest.raises(SettingsError, match="STREAM_NB_BROKERS"):
        load_settings()


def test_the_example_configurations(setenv):
    plain = {path.stem: path for path in CONFIGS.glob("*.toml")}
    assert plain.keys() == {"tweets", "email", "textbook", "kafka"}
    models = {
        name: ModelSettings.of(**load_settings(plain[name]).model)
        for name in plain.keys() - {"kafka"}
    }
    assert models["textbook"] == ModelSettings.of("textbook")
    assert models["email"].thresholds["spam"] > 0.5 and len(models["tweets"].labels) == 3
    setenv("STREAM_NB_KAFKA__SASL__PASSWORD", "secret")
    assert load_settings(plain["kafka"]).kafka.security_protocol == "SASL_SSL"


def test_moments():
    assert moment("1970-01-01T01:00:01+01:00") == 1000
    assert moment("2h") == pytest.approx(now_ms() - 7_200_000, abs=60_000)
    with pytest.raises(SettingsError, match="yesterday"):
        moment("yesterday")
