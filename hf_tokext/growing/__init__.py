"""A vocabulary that watches text, and takes in its new terms."""
