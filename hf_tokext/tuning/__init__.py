"""`tune`, which searches for the vocabulary size and algorithm that minimise a model's compute."""
