"""The word segmenters. A word tokenizer's folder gets these modules as one file, tokenization_word.py."""
