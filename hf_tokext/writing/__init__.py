"""Writes a Vocabulary as a checked folder: its class, its files and the gate."""
