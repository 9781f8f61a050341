"""The confluent-kafka client."""
