"""Vocabulary files and tokenizer folders, read and written. Nothing here knows an algorithm."""
