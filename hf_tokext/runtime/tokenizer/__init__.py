"""The tokenizer classes, which are joined into tokenization_glm.py on writing."""
