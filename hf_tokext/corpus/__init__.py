"""Every source of text, as one stream of documents."""

from .corpus import MAX_DOCUMENT_BYTES, Corpus, CorpusLike, as_corpus
from .terms import read_words

__all__ = ["MAX_DOCUMENT_BYTES", "Corpus", "CorpusLike", "as_corpus", "read_words"]
