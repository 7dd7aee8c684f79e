"""Commands that look at a tokenizer and change nothing."""
