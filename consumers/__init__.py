"""The pipeline: scorer, learner, journal, snapshots, brokers and the command line."""
