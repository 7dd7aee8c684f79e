"""`adapt`: embedding rows for a new vocabulary. It needs torch."""

from ..errors import require

require("torch", extra="torch", purpose="Adapting or fine-tuning a model")
