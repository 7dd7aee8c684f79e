"""Trains the adapted model by distillation: the base, reading old tokens, is its teacher."""
