"""New vocabularies from text, and the presets that shape them."""
