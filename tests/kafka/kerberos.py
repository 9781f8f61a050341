"""MIT's KDC on loopback, and a broker that takes its tickets."""

import os
import shutil
import subprocess
from importlib.util import find_spec

from tests.kafka.jars import Unavailable
from tests.kafka.server import LocalKafka, free_ports

_REALM = "EXAMPLE.TEST"
_PATH = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"


class KerberosKafka(LocalKafka):
    """A client with `environment` set logs in at `kerberos_address`, from a keytab."""

    def __init__(self):
        self._kdc = None
        if not (shutil.which("kadmin.local", path=_PATH) and find_spec("gssapi")):
            raise Unavailable("it needs krb5-kdc, krb5-admin-server and the kerberos extra")
        super().__init__()
        folder, (kdc_port, port) = self.folder, free_ports(2)
        config, kdc = folder / "krb5.conf", f"127.0.0.1:{kdc_port}"
        config.write_text(
            f"[libdefaults]\ndefault_realm = {_REALM}\nrdns = false\ndns_lookup_kdc = false\n"
            'dns_canonicalize_hostname = false\nqualify_shortname = ""\n'
            f"[realms]\n{_REALM} = {{\nkdc = {kdc}\nkdc_listen = {kdc}\nkdc_tcp_listen = {kdc}\n"
            f"database_name = {folder}/principals\nkey_stash_file = {folder}/stash\n}}\n"
        )
        self.environment = {
            "KRB5_CONFIG": str(config),
            "KRB5_KDC_PROFILE": str(config),
            "KRB5_CLIENT_KTNAME": f"{folder}/client.keytab",
            "KRB5CCNAME": f"FILE:{folder}/tickets",
        }
        options = {"env": self.environment | {"PATH": _PATH}, "stdout": subprocess.DEVNULL}
        options["stderr"] = subprocess.DEVNULL
        subprocess.run(["kdb5_util", "create", "-s", "-P", "test"], check=True, **options)
        for keytab, name in {"broker": "kafka/127.0.0.1", "client": "scorer"}.items():
            for query in f"addprinc -randkey {name}", f"ktadd -k {folder}/{keytab}.keytab {name}":
                subprocess.run(["kadmin.local", "-p", "admin", "-q", query], check=True, **options)
        self._kdc = subprocess.Popen(["krb5kdc", "-n"], **options)

        self.kerberos_address = f"127.0.0.1:{port}"
        self.java.insert(1, f"-Djava.security.krb5.conf={config}")
        self.properties["listeners"] += f",SASL_PLAINTEXT://{self.kerberos_address}"
        self.properties |= {
            "sasl.kerberos.service.name": "kafka",
            "listener.name.sasl_plaintext.gssapi.sasl.jaas.config": (
                "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true"
                f' isInitiator=false keyTab="{folder}/broker.keytab"'
                f' principal="kafka/127.0.0.1@{_REALM}";'
            ),
        }

    def close(self):
        if self._kdc is not None:
            self._kdc.kill()
            self._kdc.wait()
        super().close()
