"""Gives the tensors and configs of a model the ids of a new vocabulary. No model code runs."""
