"""Publishing a tokenizer folder on the Hugging Face Hub."""
