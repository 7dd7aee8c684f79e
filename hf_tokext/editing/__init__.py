"""Commands that make one vocabulary from another."""
