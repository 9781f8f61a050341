"""`replay`: evaluating on the topics' history, with the production logic and only read access.

It goes in two passes. `simulation` runs the learner's own `Decisions` over the merged topics, and
writes a `Timeline`: each message and, between them, what the model was told to learn. By its end
every final label is known. Then models play the timeline back, and their answers are tallied.
"""
