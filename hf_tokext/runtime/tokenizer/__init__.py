"""The tokenizer classes. A folder that needs them gets these modules as one file, tokenization_glm.py."""
