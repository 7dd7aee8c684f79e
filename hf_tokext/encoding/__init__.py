"""Whole corpora to exact ids, at the speed of the native engines."""
