"""The kafka-python client. It reaches below the public classes, so its version is pinned."""
