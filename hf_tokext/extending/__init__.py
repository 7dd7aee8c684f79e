"""Commands that append to a vocabulary: `extend` and `merge`."""
