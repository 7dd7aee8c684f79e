"""Reads and writes the model files: SentencePiece, tiktoken ranks, tokenizer.json and word lists."""
