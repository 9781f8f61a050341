"""One mail: its text and its header tokens."""
