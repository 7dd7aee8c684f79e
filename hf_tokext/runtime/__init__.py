"""Code that is copied into tokenizer folders. It runs on Python 3.9, without the rest of hf_tokext."""
