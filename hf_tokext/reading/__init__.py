"""Reads a tokenizer folder, file or Hub repo into a Vocabulary, with its configs and model family."""
