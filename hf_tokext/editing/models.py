"""The former names of editors.py, until every caller has moved."""

from .editors import BpeEditor as BPE
from .editors import open_editor as open_model
from .editors import uneditable_kind

__all__ = ["BPE", "open_model", "uneditable_kind"]
