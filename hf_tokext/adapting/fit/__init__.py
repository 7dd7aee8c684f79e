"""Fits the rows of new tokens to a corpus. `fitting.py` is the entry, and docs/adapt-method.md the method."""
