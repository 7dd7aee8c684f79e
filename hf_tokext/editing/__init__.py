"""`convert` and `edit`, which rewrite a tokenizer without learning any piece."""
