"""Apache Kafka, through either client library.

broker.py is the entry point. consumer.py reads, producer.py writes, and cluster.py looks up topics
and offsets. They use a library only through the interface in client.py, which confluent.py and
kafka_python.py implement.
"""
