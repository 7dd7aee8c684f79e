"""Fits the rows of new tokens to a corpus. docs/adapt-method.md describes the method.

`tensors.py` is the entry, and `fitting.py` runs the stages: rehearsal, training, the guard and the measures.
"""
