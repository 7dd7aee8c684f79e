"""Writes a Vocabulary as a tokenizer folder: chooses its class, builds its files, and checks them."""
