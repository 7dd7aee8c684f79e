"""The names of the files that make up a tokenizer."""

from ..checkpoints.files import CURVE_FILE as CURVE_FILE
from ..checkpoints.files import ID_MAP_FILE as ID_MAP_FILE
from ..checkpoints.files import MODEL_CONFIG_FILE as MODEL_CONFIG_FILE
from ..checkpoints.files import PROVENANCE_FILE as PROVENANCE_FILE
from ..checkpoints.files import TEMPLATE_FOLDER as TEMPLATE_FOLDER
from ..checkpoints.files import TOKENIZER_FILES as TOKENIZER_FILES
from ..checkpoints.files import tokenizer_files as tokenizer_files
from ..checkpoints.weights import declared_rows as declared_rows
