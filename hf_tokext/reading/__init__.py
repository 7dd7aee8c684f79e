"""Reads any source into a Vocabulary: locating it, its family and its configs."""
