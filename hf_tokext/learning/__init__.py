"""Counting a corpus, the rules that a new piece must meet, and the BPE learner that all commands share."""
