"""Runs a base and its adapted model, and compares the text that they write."""
