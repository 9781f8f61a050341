"""A broker with TLS, SASL and access rules. `address` is a plain listener for a super user."""

import shutil
import subprocess
import time

from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    KafkaAdminClient,
    ResourcePattern,
    ResourceType,
)

from tests.kafka.issuer import AUDIENCE, Issuer
from tests.kafka.jars import Unavailable
from tests.kafka.server import LocalKafka, free_ports

USERS = ("learner", "scorer", "stranger")
PASSWORD = "correct-horse"
KEY_PASSWORD = "battery-staple"
_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


class SecuredKafka(LocalKafka):
    """Its certificate names only 127.0.0.1. The client certificate is for `User:CN=client`."""

    def __init__(self):
        if not shutil.which("openssl"):
            raise Unavailable("openssl is not installed")
        super().__init__(
            format_options=[
                f"--add-scram={mechanism}=[name={user},password={PASSWORD}]"
                for mechanism in _SCRAM
                for user in USERS
            ]
        )
        self._make_certificates()
        self.issuer = Issuer(self.folder)
        keys_url = self.issuer.keys_file.as_uri()
        self.java.insert(1, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys_url}")
        self.sasl_address, self.sasl_tls_address, self.mutual_tls_address = (
            f"127.0.0.1:{port}" for port in free_ports(3)
        )
        self.properties["listeners"] += (
            f",SASL_PLAINTEXT://{self.sasl_address},SASL_SSL://{self.sasl_tls_address}"
            f",SSL://{self.mutual_tls_address}"
        )
        self.properties |= {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": ",".join(["PLAIN", *_SCRAM, "OAUTHBEARER"]),
            "sasl.oauthbearer.jwks.endpoint.url": keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.clock.skew.seconds": 0,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "listener.name.ssl.ssl.client.auth": "required",
        }
        modules = "org.apache.kafka.common.security"
        accounts = " ".join(f'user_{user}="{PASSWORD}"' for user in USERS)
        logins = {"plain": f"{modules}.plain.PlainLoginModule required {accounts};"}
        logins |= {name.lower(): f"{modules}.scram.ScramLoginModule required;" for name in _SCRAM}
        logins["oauthbearer"] = f"{modules}.oauthbearer.OAuthBearerLoginModule required;"
        validator = f"{modules}.oauthbearer.OAuthBearerValidatorCallbackHandler"
        for listener in ("sasl_plaintext", "sasl_ssl"):
            oauth = f"listener.name.{listener}.oauthbearer"
            self.properties[f"{oauth}.sasl.server.callback.handler.class"] = validator
            self.properties[f"{oauth}.connections.max.reauth.ms"] = 600_000  # or the token's life
            for mechanism, login in logins.items():
                self.properties[f"listener.name.{listener}.{mechanism}.sasl.jaas.config"] = login

    def close(self):
        self.issuer.close()
        super().close()

    def allow(self, user, acls):
        """Grant rights given as `consumers.brokers.access.Acl`."""
        kinds = {kind.name.replace("_", ""): kind for kind in ResourceType}
        operations = {operation.name.replace("_", ""): operation for operation in ACLOperation}
        rules = [
            ACL(
                f"User:{user}",
                "*",
                operations[operation.upper()],
                ACLPermissionType.ALLOW,
                ResourcePattern(
                    kinds[acl.resource.upper()],
                    acl.name,
                    ACLResourcePatternType["PREFIXED" if acl.prefixed else "LITERAL"],
                ),
            )
            for acl in acls
            for operation in acl.operations
        ]
        with KafkaAdminClient(bootstrap_servers=self.address) as admin:
            assert not admin.create_acls(rules)["failed"]
            last = rules[-1]
            wanted = ACLFilter(
                last.principal, "*", last.operation, last.permission_type, last.resource_pattern
            )
            while not admin.describe_acls(wanted)[0]:  # the broker learns of them a moment later
                time.sleep(0.02)

    def _make_certificates(self):
        def issue(name, *options):
            command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-days", "2"]
            command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            subprocess.run([*command, *options], cwd=self.folder, check=True, capture_output=True)
            return self.folder / f"{name}.crt", self.folder / f"{name}.key"

        signed = ("-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")
        self.ca_file, _ = issue("ca", "-nodes")  # like many private ones, it has no key usage
        self.certificate_file, self.key_file = issue(
            "client", *signed, "-passout", f"pass:{KEY_PASSWORD}"
        )
        pair = issue("broker", *signed, "-nodes", "-addext", "subjectAltName=IP:127.0.0.1")
        (self.folder / "broker.pem").write_text("".join(file.read_text() for file in pair))
