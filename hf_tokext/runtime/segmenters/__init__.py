"""The word segmenters, which are joined into tokenization_word.py on writing."""
