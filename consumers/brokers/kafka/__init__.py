"""Apache Kafka, through either client library.

`broker`, `consumer` and `producer` hold the logic, once. They work through the small interface in
`client`, which `confluent` and `kafka_python` implement as thin wrappers over the stock clients.
"""
