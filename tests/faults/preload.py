"""What every consumer of the fault run would otherwise spend its first second on."""

import gc
from importlib import import_module

from stream_nb import TextClassifier

for module in (
    "cli",
    "scorer",
    "learner.service",
    "supervisor",
    "brokers.kafka.confluent",
    "brokers.kafka.kafka_python",
):
    import_module(f"consumers.{module}")
TextClassifier().learn_one("load the compiled code", "now")
gc.freeze()
