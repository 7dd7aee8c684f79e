"""Embedding rows for a new vocabulary, and batches for training, which need torch."""

from ..extras import require

require("torch", extra="torch", purpose="Adapting or fine-tuning a model")
