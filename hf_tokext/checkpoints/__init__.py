"""A model's folder: which files are whose, the weights' real rows, and the vocabulary that they know."""
