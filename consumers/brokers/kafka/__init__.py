"""Apache Kafka.

`broker`, `reader`, `member` and `writer` hold the logic, once. They move records through the small
interface in `client`, which `python` and `confluent` implement. Questions about topics, offsets
and rights are few and small, so `admin` asks them the same way whichever client is in use.
"""

import logging

# kafka-python logs every failed attempt as an error. We raise one that says what matters.
if logging.getLogger("kafka").level == logging.NOTSET:
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
