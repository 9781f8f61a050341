"""`stream-nb demo`: the real consumers on topics of their own, removed afterwards."""
