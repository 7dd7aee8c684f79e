"""`tune`: searches for the size and the algorithm that cost a model least."""
