"""Counting, the rules of evidence and the merge learner, for every command that learns pieces."""
