"""Every source of text, as one stream of documents."""

from .corpus import Corpus, CorpusLike, as_corpus
from .words import read_words

__all__ = ["Corpus", "CorpusLike", "as_corpus", "read_words"]
