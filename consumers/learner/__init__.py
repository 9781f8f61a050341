"""The learner: `decisions` turns records into journal entries, and `service` does the I/O."""
