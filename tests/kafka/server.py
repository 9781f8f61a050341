"""One Apache Kafka node on loopback, for tests, benchmarks and fault runs.

with LocalKafka() as kafka:
    connect(kafka.address)
"""

import atexit
import base64
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from tests.kafka.jars import Unavailable, classpath

# Starts sooner and takes less of a small machine. Benchmarks should pass `java_options=()`.
QUICK_JAVA = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
# What lets failure tests use time-outs of a second or two.
QUICK_FAILURES = {
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
}
SINGLE_NODE = {
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
}
_PROTOCOLS = ",".join(f"{n}:{n}" for n in ("PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL", "SSL"))
_START_TIMEOUT_S = 120


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [sock.getsockname()[1] for sock in sockets]
    for sock in sockets:
        sock.close()
    return ports


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class LocalKafka:
    """`stop` and `kill` keep the data and the port for another `start`; `close` deletes it."""

    def __init__(
        self, properties=None, *, format_options=(), java_options=QUICK_JAVA, cluster_id=None
    ):
        self.java = ["java", "-Xmx768m", *java_options, "-cp", classpath()]
        self._format_options = [f"--cluster-id={cluster_id or new_cluster_id()}", *format_options]
        self.folder = Path(tempfile.mkdtemp(prefix="stream-nb-kafka-"))
        self.log_file = self.folder / "kafka.log"
        self.process = None
        self.address, self.controller_address = (f"127.0.0.1:{port}" for port in free_ports(2))
        self.properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller_address}",
            "listener.security.protocol.map": f"CONTROLLER:PLAINTEXT,{_PROTOCOLS}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{self.controller_address}",
            "log.dirs": (self.folder / "data").as_posix(),
            "auto.create.topics.enable": "false",
            # After a kill, the broker must outwait its own old registration.
            "broker.session.timeout.ms": 3000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.backoff.ms": 200,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            **SINGLE_NODE,
            **QUICK_FAILURES,
            **(properties or {}),
        }
        atexit.register(self.close)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()

    def start(self):
        config = self.folder / "server.properties"
        config.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))
        if not (self.folder / "data").exists():
            self._format(config)
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*self.java, "-Dlog4j2.level=INFO", "kafka.Kafka", config],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
            )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while "Kafka Server started" not in (log := self.log_file.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"Kafka did not start:\n{log[-3000:]}")
            time.sleep(0.1)
        return self

    def stop(self):
        """Shut down cleanly."""
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(60)
            finally:
                self.kill()

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        atexit.unregister(self.close)

    def _format(self, config):
        command = [*self.java, "kafka.tools.StorageTool", "format"]
        command += ["--config", config, *self._format_options]
        done = subprocess.run(command, capture_output=True, text=True)
        if "UnsupportedClassVersionError" in done.stderr:
            raise Unavailable("Kafka needs Java 17 or later")
        if done.returncode:
            raise RuntimeError(f"Kafka's storage was not formatted:\n{done.stdout}{done.stderr}")
