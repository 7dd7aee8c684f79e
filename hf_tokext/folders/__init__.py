"""Tokenizer folders: locating, reading, writing and checking them."""
