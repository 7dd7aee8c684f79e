"""Inspects a model's folder: its files, its embedding's size, and the vocabulary that it was trained for."""
