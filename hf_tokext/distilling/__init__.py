"""Trains new tokens by distillation, with the base as the teacher."""
