"""`replay`: evaluating on the topics' history, with the production logic and only read access.

It goes in two passes. First the learner's own `Decisions` run over the merged topics, and a
`Tape` on disk records each message and, between them, what the model was told to learn. By its
end every final label is known. Then models play the tape, and their answers are tallied.
"""
