"""Where the shipped data is."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel holds the folder inside the package; a checkout holds it beside the package.
CONFIGS = (_PACKAGE if (_PACKAGE / "tokenizer_configs").is_dir() else _PACKAGE.parent) / "tokenizer_configs"
