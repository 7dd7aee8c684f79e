"""The checks of a folder's files that the writer's gate and the user's audit share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import one_line
from ..files.reading import read_bytes, read_json
from ..formats.encoder import Encoder
from ..formats.exactness import probes
from ..formats.readers import blamed_on
from ..formats.tokenizer_json import load_backend
from ..runtime.tokenizer.settings import CONFIG_KEY, JSON_FILE
from ..vocabulary import Vocabulary
from . import portability
from .configs import Configs
from .findings import Finding
from .layout import code_files
from .source_classes import class_ids, class_named, load_stock_class

COMPLETE, PORTABLE, SAME_IDS, IDS, ORIGIN = "whole", "stands alone", "one answer", "ids", "origin"
PROBED_PIECES = 4000


class Inspection(ABC):
    """Tests that a folder is portable, and that its files and our classes give the same ids.

    A subclass decides what a class of transformers must do with it.

    Args:
        folder: Where the tokenizer's files are.
        vocabulary: What they should hold.
        shown: The folder as the user knows it.
        model: The folder of the config.json that lies beside these files, or that will.
    """

    #: The sentence that tells the user how to mend a fault.
    cure: str
    #: Whether the folder's tokenizer.json has the config's options in it, as one that we wrote does.
    holds_the_model = False

    def __init__(self, folder: Path, vocabulary: Vocabulary, shown: str, model: Path | None) -> None:
        self.folder, self.vocabulary, self.shown, self.model = folder, vocabulary, shown, model
        self.configs = Configs.read(folder)
        self.config = self.configs.tokenizer
        self.document = read_json(folder / JSON_FILE)
        self.slots = portability.code_slots(self.config)
        self.ours = CONFIG_KEY in self.config
        self.obstacle = vocabulary.obstacle
        #: Whether tokenizer.json can give other ids than the model file on transformers 4.57 and 5.
        self.is_inexact = bool(self.obstacle and self.obstacle.holds_today)
        self.exact_by_default = bool(self.slots) and not self.slots[-1]
        self._old_too = vocabulary.conventions.read_by_4_33

    @abstractmethod
    def class_findings(self, tokenizer: Any, *, is_stock: bool) -> Iterator[Finding]:
        """Returns further checks of a class that has loaded the folder."""

    def cure_for_other_ids(self, engine: str) -> str:
        return self.cure

    def load_stock(self, **options: Any) -> Any:
        return load_folder(self.folder, self.configs.class_name, self.vocabulary, self.model, **options)

    def promises(self) -> Iterator[Finding]:
        faults = list(portability.faults(self.folder, self.config, self.document))
        if self._old_too:
            faults += portability.old_version_faults(self.document)
            cautions = portability.cautions(Path(self.shown), self.config, self.document)
            yield from (Finding(PORTABLE, "note", text) for text in cautions)
        yield from (Finding(PORTABLE, "fail", f"Not portable: {fault}. {self.cure}") for fault in faults)
        if not faults:
            versions = "4.33, 4.57 and 5 all" if self._old_too else "4.57 and 5 both"
            yield Finding(PORTABLE, "ok", f"The files are in the forms that transformers {versions} read.")
        if needed := self.vocabulary.conventions.behaviour.get("requires"):
            yield Finding(
                PORTABLE, "note", f"Wherever it is loaded, it needs: pip install {' '.join(needed)}"
            )
        engines: dict[str, Callable[[list[str]], list[list[int]]]] = {}
        yield from self._json_ids(engines)
        yield from self._classes(engines)
        yield from self._engines_agree(engines)

    @cached_property
    def backend(self) -> Any:
        with blamed_on(JSON_FILE):
            backend = load_backend(read_bytes(self.folder / JSON_FILE).decode("utf-8-sig"))
        backend.no_padding()
        backend.no_truncation()
        return backend

    @cached_property
    def encoder(self) -> Encoder:
        """The engine that decides the ids. A tokenizer.json that is the model is loaded only once."""
        is_model = self.document and self.vocabulary.model.is_json and self.holds_the_model
        return Encoder(self.vocabulary, controls=True, backend=self.backend if is_model else None)

    @cached_property
    def texts(self) -> list[str]:
        return probes(self.vocabulary, most_pieces=PROBED_PIECES)

    def _json_ids(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not self.document:
            return
        backend = self.backend
        held, wanted = backend.get_vocab(), self.vocabulary.ids
        pieces = backend.get_vocab_size(with_added_tokens=False)
        # A stock class adds on load a token that only the config lists.
        moved = [text for text, index in held.items() if wanted.get(text) != index]
        sizes_fit = pieces in (len(self.vocabulary.pieces), self.vocabulary.model.json_size(self.vocabulary))
        if not sizes_fit and (moved or pieces < len(self.vocabulary.pieces)):
            sizes = f"{len(self.vocabulary.pieces):,} pieces and {JSON_FILE} has {pieces:,}"
            yield Finding(IDS, "fail", f"The model file has {sizes}, so one is out of date. {self.cure}")
        elif moved:
            text = min(moved, key=held.__getitem__)
            ids = f"id {held[text]} from {JSON_FILE}, and {wanted.get(text, 'none')} from the other files"
            yield Finding(IDS, "fail", f"{text!r} gets {ids}. {self.cure}")
        elif self.ours and len(held) < len(wanted):
            yield Finding(IDS, "fail", f"{JSON_FILE} lacks {min(wanted.keys() - held)!r}. {self.cure}")
        else:
            yield Finding(IDS, "ok", f"{JSON_FILE} loads every token at its declared id.")
            engines[JSON_FILE] = lambda texts: [
                encoding.ids for encoding in backend.encode_batch_fast(texts, add_special_tokens=False)
            ]

    def _classes(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if self.configs.has_own_code:
            yield Finding(
                PORTABLE, "skip", "Loading it and comparing its class's ids need the folder's own code."
            )
            return
        code = code_files(self.vocabulary.model.engine)
        if self.ours and any(self._differs(*file) for file in code.items()):
            yield Finding(
                PORTABLE, "skip", "Its code is another release's and was not run; the installed one was."
            )

        if self.ours:
            from .classes import load_own_class

            yield from self._class(lambda: load_own_class(self.folder, self.config), engines, is_stock=False)
        if not portability.needs_trust(self.config):
            yield from self._class(self.load_stock, engines, is_stock=True)

    def _class(
        self, load: Callable[[], Any], engines: dict[str, Any], *, is_stock: bool
    ) -> Iterator[Finding]:
        import transformers

        version = f"transformers {transformers.__version__}"
        try:
            tokenizer = load()
        except Exception as error:  # whatever a foreign folder makes transformers raise is the finding
            cause = one_line(error)
            yield Finding(PORTABLE, "fail", f"It does not load on {version} ({cause}). {self.cure}")
            return
        name = type(tokenizer).__name__
        trust = ", without trust" if is_stock else ""
        yield Finding(PORTABLE, "ok", f"It loads on {version}, as {name}{trust}.")
        moved = [t.text for t in self.vocabulary.added if tokenizer.convert_tokens_to_ids(t.text) != t.id]
        size, held = len(tokenizer), len(self.vocabulary)
        if size < held or (size > held and not is_stock):
            yield Finding(
                IDS, "fail", f"{name} has {size:,} tokens, and the files hold {held:,}. {self.cure}"
            )
        elif moved:
            yield Finding(IDS, "fail", f"{name} loads {moved[0]!r} at another id than declared. {self.cure}")
        elif size > held:
            extra = tokenizer.convert_ids_to_tokens(held)
            yield Finding(IDS, "note", f"{name} adds {extra!r}, which the files lack, when it loads them.")
        else:
            yield Finding(IDS, "ok", f"{name} has every token, and the control tokens at their ids.")
        if not is_stock:
            engines[name] = lambda texts: class_ids(tokenizer, texts)
        yield from self.class_findings(tokenizer, is_stock=is_stock)

    def _differs(self, name: str, code: bytes) -> bool:
        return not (self.folder / name).is_file() or (self.folder / name).read_bytes() != code

    def _engines_agree(self, engines: dict[str, Any]) -> Iterator[Finding]:
        if not engines:
            return
        texts, obstacle = self.texts, self.obstacle
        expected = self.encoder.encode(texts)
        # Differences are expected where the user chose our fast class, or AutoTokenizer gets the exact one.
        excused = obstacle and (self.ours or self.exact_by_default)
        is_optional = self.ours and not portability.needs_trust(self.config)
        agreeing = []
        for name, encode in engines.items():
            differing = [text for text, a, b in zip(texts, expected, encode(texts), strict=True) if a != b]
            if not differing:
                agreeing.append(name)
            elif not excused or name == "GLMTokenizer" or (is_optional and not self.is_inexact):
                fault = f"{name} and the model file differ on {counted(differing, texts)}."
                if self.ours and self.exact_by_default and name == JSON_FILE:
                    yield Finding(SAME_IDS, "note", f"{fault} AutoTokenizer gets the exact class.")
                else:
                    yield Finding(SAME_IDS, "fail", f"{fault} {self.cure_for_other_ids(name)}")
        if agreeing:
            names = " and ".join(agreeing)
            yield Finding(SAME_IDS, "ok", f"{names}: the engine's own ids on {len(texts)} test texts.")
        if is_optional and obstacle and self.is_inexact:
            text = f"Without trust, tokenizers is used, and can give other ids: {obstacle.value}."
            yield Finding(
                SAME_IDS, "note", f"{text} With trust_remote_code=True, AutoTokenizer gets the exact class."
            )
        elif is_optional and obstacle and self._old_too:
            text = f"On transformers 4.33, pass trust_remote_code=True for the exact class: {obstacle.value}."
            yield Finding(SAME_IDS, "note", text)
        elif not is_optional and obstacle and self.document and (self._old_too or self.is_inexact):
            default = (
                "the exact class" if self.exact_by_default else "a fast class; --auto-class exact avoids it"
            )
            text = f"{JSON_FILE} can give other ids: {obstacle.value}. AutoTokenizer gets {default}."
            yield Finding(SAME_IDS, "note", text)
        if self._old_too and not obstacle and (flags := self.vocabulary.model.needed_flags()):
            effect = "refuses the folder" if self.ours else "may give other ids"
            yield Finding(
                SAME_IDS, "note", f"transformers 4.33 lacks {flags[0]}, and {effect}. Use 4.57 or newer."
            )


def counted(differing: list[str], texts: list[str]) -> str:
    return f"{len(differing)} of {len(texts)} texts, such as {min(differing, key=len)[:40]!r}"


def load_folder(
    folder: Path, name: str | None, vocabulary: Vocabulary, model: Path | None, **options: Any
) -> Any:
    """Loads the folder of `vocabulary`, whose config names the class `name`, without trust."""
    # AutoTokenizer may take another class for a byte-level vocabulary that the named one would misread.
    is_certain = not (vocabulary.byte_level and class_named(name).misreads_on_5(vocabulary, {}))
    return load_stock_class(folder, name if is_certain else None, model, **options)
