"""`adapt`, which resizes a model or an adapter, fits it and compares it with its base. It needs torch."""

from ..errors import require

require("torch", extra="torch", purpose="Adapting or fine-tuning a model")
