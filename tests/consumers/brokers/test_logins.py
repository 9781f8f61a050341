"""OAuth and Kerberos, against a real broker."""

import logging
import time

import pytest
from pydantic import ValidationError

from consumers.brokers import connect
from consumers.brokers.base import Interrupted, Outgoing
from consumers.brokers.kafka.confluent import has_kerberos
from consumers.brokers.settings import KafkaSettings
from stream_nb.errors import SettingsError
from tests.consumers.brokers.support import Rig, lasting_error, round_trip, take, values
from tests.kafka.issuer import AUDIENCE, CLIENT_SECRET
from tests.kafka.server import free_ports


def oauth(server, **changes):
    grant = {"token_url": server.issuer.url, "client_id": "service", "client_secret": CLIENT_SECRET}
    sasl = {"mechanism": "OAUTHBEARER", "scope": AUDIENCE, **grant, **changes}
    return KafkaSettings(sasl=sasl, tls={"enabled": True, "ca_file": server.ca_file})


def test_client_credentials(secured_kafka, client, prefix):
    address, before = secured_kafka.sasl_tls_address, secured_kafka.issuer.issued
    settings = oauth(secured_kafka, extensions={"logicalCluster": "a-1"})
    assert round_trip(secured_kafka, "service", address, client, prefix, settings) == [b"x"]
    assert secured_kafka.issuer.issued == before + 1  # for all of its connections


def test_tokens_are_renewed_under_open_connections(secured_kafka, client, prefix, monkeypatch):
    address, settings = secured_kafka.sasl_tls_address, oauth(secured_kafka)
    round_trip(secured_kafka, "service", address, client, prefix, settings)
    monkeypatch.setattr(secured_kafka.issuer, "lifetime_s", 6)
    with Rig(address, client, prefix, settings) as rig:
        topic = rig.topic()
        writer, reader = rig.writer(), rig.reader({(topic, 0): 1})
        writer.commit([Outgoing(topic, [b"before"])])
        time.sleep(7.5)
        writer.commit([Outgoing(topic, [b"after"])])
        assert values(take(reader, 2)) == [b"before", b"after"]


@pytest.fixture
def callback(secured_kafka, monkeypatch):
    """Settings that name a function like the one in AWS's signer, which gives milliseconds."""

    def token():
        return secured_kafka.issuer.token("role"), int(time.time() + 600) * 1000

    monkeypatch.setattr("tests.kafka.issuer.token", token, raising=False)
    unset = dict.fromkeys(["token_url", "client_id", "client_secret"])
    return lambda name: oauth(secured_kafka, token_callback=name, **unset)


def test_a_token_callback(secured_kafka, client, prefix, callback):
    address, settings = secured_kafka.sasl_tls_address, callback("tests.kafka.issuer:token")
    assert round_trip(secured_kafka, "role", address, client, prefix, settings) == [b"x"]


@pytest.mark.parametrize(
    ("name", "complaint"), [("no_such_module:f", "cannot import"), ("time:time", "must return")]
)
def test_a_bad_callback_is_named(secured_kafka, callback, name, complaint):
    with pytest.raises(SettingsError, match=complaint):
        connect(secured_kafka.sasl_tls_address, None, callback(name))


def test_refusals_are_named_and_show_no_secret(secured_kafka, client, caplog):
    caplog.set_level(logging.DEBUG)

    def refusal(**changes):
        settings = oauth(secured_kafka, **changes)
        return lasting_error(lambda: connect(secured_kafka.sasl_tls_address, client, settings))

    by_issuer, by_broker = refusal(client_secret="hunter2"), refusal(scope="another-audience")
    assert "401" in by_issuer and "refused the token" in by_broker
    for secret in "hunter2", CLIENT_SECRET, "eyJ":  # the last begins every JWT
        assert secret not in by_issuer + by_broker + caplog.text


def test_an_issuer_that_is_away_is_waited_for(secured_kafka):
    settings = oauth(secured_kafka, token_url=f"http://127.0.0.1:{free_ports(1)[0]}/token")
    with pytest.raises(Interrupted, match="cannot get a token"):
        connect(secured_kafka.sasl_tls_address, None, settings)


@pytest.mark.parametrize(
    ("sasl", "complaint"),
    [
        ({"client_id": "a", "client_secret": "b"}, "give token_url"),
        ({"token_url": "http://issuer.invalid", "client_id": "a", "client_secret": "b"}, "https"),
    ],
)
def test_unsafe_or_partial_oauth_settings_are_refused(sasl, complaint):
    with pytest.raises(ValidationError, match=complaint):
        KafkaSettings(sasl={"mechanism": "OAUTHBEARER", **sasl})


def test_kerberos_from_a_keytab(kerberos_kafka, prefix, monkeypatch):
    address, settings = kerberos_kafka.kerberos_address, KafkaSettings(sasl={"mechanism": "GSSAPI"})
    for name, value in kerberos_kafka.environment.items():
        monkeypatch.setenv(name, value)
    with Rig(address, None, prefix, settings) as rig:
        rig.writer("writer").commit([Outgoing(rig.topic(), [b"x"])])
        assert values(take(rig.member(rig.topic()), 1)) == [b"x"]
    stranger = KafkaSettings(sasl={"mechanism": "GSSAPI", "service_name": "other"})
    assert "not found in Kerberos database" in lasting_error(
        lambda: connect(address, None, stranger)
    )
    if not has_kerberos():
        with pytest.raises(SettingsError, match="no Kerberos"):
            connect(address, "confluent", settings)
