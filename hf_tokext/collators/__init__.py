"""Collators that make training batches for Trainer. They need torch."""

from ..errors import require

require("torch", extra="torch", purpose="Adapting or fine-tuning a model")
