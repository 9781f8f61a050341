"""What the commands that work on files do. Their flags are declared in `consumers.cli`."""
