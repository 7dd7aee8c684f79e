"""Writing files safely. Nothing here knows about tokenizers."""
