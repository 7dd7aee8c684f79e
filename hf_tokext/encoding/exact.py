"""The ids that every engine must give: the exact class's own code, without transformers around it."""

from ..formats.encoder import backend_ids, model_engine
from ..formats.pipeline import load_backend
from ..formats.serialise import runtime_settings
from ..formats.tokenizer_json import tokenizer_json
from ..runtime.tokenizer.splitting import Splitter
from ..vocabulary import PipelineModel, Vocabulary


class Exact:
    """`controls` says whether text that spells a control token becomes that token."""

    def __init__(self, vocabulary: Vocabulary, *, controls: bool) -> None:
        self.vocabulary = vocabulary
        self.controls = controls
        self.backend = None
        if isinstance(vocabulary.model, PipelineModel):
            self.backend = load_backend(tokenizer_json(vocabulary, for_our_code=True))
            self.backend.encode_special_tokens = not controls
        else:
            self.engine = model_engine(vocabulary, one_thread=True)
            self._splitter = Splitter(self.engine, runtime_settings(vocabulary), vocabulary.added)

    def encode(self, texts: list[str]) -> list[list[int]]:
        if self.backend is None:
            return self._splitter.encode(texts, controls=self.controls)
        return backend_ids(self.backend, texts, one_thread=True)

    def ends(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after one text."""
        if self.backend is None:
            single, ids = self.vocabulary.conventions.single, self.vocabulary.ids
            cut = single.index("$A")
            return [ids[text] for text in single[:cut]], [ids[text] for text in single[cut + 1 :]]
        # Any text will do that leaves a token, and a vocabulary may lack any one letter.
        encoding = self.backend.encode(f"a {self.vocabulary.readable(len(self.vocabulary.pieces) - 1)}")
        inside = [place for place, text in enumerate(encoding.sequence_ids) if text is not None]
        return encoding.ids[: inside[0]], encoding.ids[inside[-1] + 1 :]
