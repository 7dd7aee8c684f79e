"""The writer's gate: a staged folder must give its vocabulary's ids, and behave as its source does.

Both are loaded with the installed transformers and compared. Whatever differs between the vocabulary that was
read and the one that is written was asked for. Any other difference is a fault.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..checkpoints.files import MODEL_CONFIG_FILE, PROVENANCE_FILE
from ..files.reading import peek_json, read_json
from ..formats.encoder import Encoder, backend_ids
from ..formats.exactness import control_probes, probes
from ..formats.pipeline import templates
from ..runtime.tokenizer.settings import JSON_FILE, ROLES
from ..vocabulary import Vocabulary
from .configs import special_tokens
from .findings import Finding
from .inspection import PROBED_PIECES, SAME_IDS, Inspection, counted, load_folder
from .layout import Change, Plan, end_flags, stated_defaults
from .source_classes import class_ids, class_named, class_on_5

AS_SOURCE = "as its source"
_SETTINGS = (
    *("padding_side", "truncation_side", "model_max_length", "model_input_names"),
    *("split_special_tokens", "chat_template", "response_template"),
)
#: Every load option that changes ids changes those of this text.
_SENSITIVE_TEXT = "Hello École, 你好 a"
#: The load options that are true or false although their default is None.
_TRISTATE_OPTIONS = ("add_prefix_space", "legacy", "strip_accents")
#: Any class may define these methods. They do no more than encoding and saving, which the folder can do too.
_COMMON_METHODS = {
    "update_post_processor",
    "build_inputs_with_special_tokens",
    "create_token_type_ids_from_sequences",
}
#: Loading a larger vocabulary again for each load option would take seconds.
_QUICKLY_LOADED = 10_000
_PROBED_TOKENS = 100


class _Difference(NamedTuple):
    aspect: str
    source: Any
    folder: Any


class Gate(Inspection):
    """The checks that a folder must pass before it is published. `promises` runs them.

    Args:
        plan: Which classes load the folder.
        change: What was asked for, if the source is one that transformers loads without trust.
    """

    holds_the_model = True

    def __init__(
        self,
        folder: Path,
        vocabulary: Vocabulary,
        shown: str,
        model: Path | None,
        plan: Plan,
        change: Change | None,
    ) -> None:
        super().__init__(folder, vocabulary, shown, model)
        self.plan, self.change = plan, change
        if self.exact_by_default or (self.ours and "exact" not in vocabulary.model.classes):
            self.cure = "No option avoids this. Please report it as a fault in hf-tokext."
        elif read_json(folder / PROVENANCE_FILE).get("command") == "adapt":
            self.cure = "Convert the tokenizer with --auto-class exact, and pass the result to adapt."
        else:
            self.cure = "Run the same command with --auto-class exact."

    def load_source(self, **options: Any) -> Any:
        """Returns the source as transformers loads it, or None if it cannot.

        It gets the defaults that the folder states, since those can differ between the versions.
        """
        options = {**stated_defaults(self.vocabulary, self.plan, self.change), **options}
        if self.change and self.change.folder:
            folder, base = self.change.folder, self.change.base
            # A class that model_type imposes on transformers 5 is no guide for a folder that escapes it.
            model_type = self.model and peek_json(self.model / MODEL_CONFIG_FILE).get("model_type")
            on_5 = class_on_5(self.plan.stock_class, model_type, has_code=self.ours)
            imposed = self.change.source_on_5
            model = None if imposed.name and imposed not in (self.change.source, on_5) else folder
            with suppress(Exception):
                return load_folder(folder, base.conventions.config["tokenizer_class"], base, model, **options)
        return None

    @cached_property
    def source(self) -> Any:
        return self.load_source()

    def own_ids(self, texts: list[str], *, is_stock: bool) -> list[list[int]]:
        """Returns the vocabulary's ids, or tokenizer.json's for a class that has only that file."""
        if self.is_inexact and self.document and (is_stock or not self.exact_by_default):
            return backend_ids(self.backend, texts, one_thread=False)
        return self.encoder.encode(texts)

    def class_findings(self, tokenizer: Any, *, is_stock: bool) -> Iterator[Finding]:
        name = type(tokenizer).__name__
        if self.change and self.source is not None:
            comparison = _SourceComparison(self, self.change, tokenizer, is_stock)
            if difference := next(comparison.differences(), None):
                yield Finding(AS_SOURCE, "fail", self._explained(difference, name, self.change))
            elif comparison.inherited:
                cure = "load it with trust_remote_code=True" if self.ours else "pass --auto-class fast"
                file, example = self.vocabulary.model.file_name, min(comparison.inherited, key=len)[:40]
                text = (
                    f"On this version of transformers, {name} departs from {file} on texts such as "
                    f"{example!r}, as it does for the source. For the file's own ids, {cure}."
                )
                yield Finding(SAME_IDS, "note", text)
        elif is_stock:
            yield from self._alone(tokenizer, name)

    def _explained(self, difference: _Difference, name: str, change: Change) -> str:
        source, folder = (repr(value)[:120] for value in difference[1:])
        # A file that is passed alone is read without its configs, and so has no class to behave as.
        file = change.base.model.file_name
        cure = f"To give up what {type(self.source).__name__} does, pass the source's {file} alone."
        if not (change.folder and (change.folder / file).exists()):
            cure = (
                f"Load the source with AutoTokenizer, save it, and pass the {JSON_FILE} of that copy alone."
            )
        fault = f"With {name} it would not behave as its source in {difference.aspect}"
        return f"{fault}: {folder}, not {source}. {cure}"

    def _alone(self, tokenizer: Any, name: str) -> Iterator[Finding]:
        """Checks that a class gives the vocabulary's ids, where there is no source to compare with."""
        named = class_named(self.plan.stock_class)
        texts = [*self.texts, *control_probes(self.vocabulary)]
        if named.builds and not self.vocabulary.byte_level:
            texts = [_plain(text) for text in self.texts]
        rows = zip(texts, self.own_ids(texts, is_stock=True), class_ids(tokenizer, texts), strict=True)
        if differing := [text for text, own, ids in rows if own != ids]:
            where = counted(differing, texts)
        elif (not named.name or named.adds_bos is not None) and not _has_template(tokenizer, self.vocabulary):
            where = "the tokens around a text"
        elif len(tokenizer) != len(self.vocabulary):
            where = "the number of tokens"
        else:
            return
        yield Finding(SAME_IDS, "fail", f"{name} and the model file differ on {where}. {self.cure}")


class _SourceComparison:
    """Compares one class of the staged folder with the source, by tokens, since ids may move."""

    def __init__(self, gate: Gate, change: Change, written: Any, is_stock: bool) -> None:
        self.gate, self.change, self.is_stock = gate, change, is_stock
        self.source, self.written = gate.source, written
        self.keeps_class = type(written) is type(self.source)
        old, new = change.base.conventions.roles, change.new.conventions.roles
        #: The pairs of a token of the source and another that was asked for in its place.
        self.replacements = {
            *change.renamed.items(),
            *((old.get(role), new.get(role)) for role in change.roles),
        }
        known = {token[1:] for token in change.base.added}
        #: The added tokens that are new, or have another name or other flags.
        self.fresh = [token for token in change.tokens if token[1:] not in known]
        #: Whether the source ignores its own config's add_bos_token, which the folder has built in.
        self.is_template_repaired = False
        #: The texts that both encode alike.
        self.agreed: list[str] = []
        #: The texts on which the class departs from the model file, as it does for the source.
        self.inherited: list[str] = []

    def differences(self) -> Iterator[_Difference]:
        yield from self._special_tokens()
        yield from self._ids()
        for name in _SETTINGS:
            if name not in self.change.keys:
                yield from self._compare(name, _setting, name)
        yield from self._decoding()
        if self._matches(templates(self.change.base), templates(self.change.new)):
            yield from self._inputs()
            # Where the user chose our class, giving up the source's options and methods was asked for.
            if self.gate.plan.stock_class:
                yield from self._methods()
                yield from self._load_options()
        was_obeyed = _has_template(self.source, self.change.base) or self.change.source.adds_bos is not None
        if was_obeyed and not _has_template(self.written, self.change.new):
            yield _Difference("the tokens around a text", templates(self.change.new)[0], _frame(self.written))

    def _matches(self, old: Any, new: Any) -> bool:
        if isinstance(old, list | tuple) and isinstance(new, list | tuple):
            return len(old) == len(new) and all(map(self._matches, old, new))
        if isinstance(old, dict) and isinstance(new, dict):
            return old.keys() == new.keys() and all(self._matches(old[key], new[key]) for key in old)
        return old == new or (
            isinstance(old, str) and isinstance(new, str) and (old, new) in self.replacements
        )

    def _compare(self, aspect: str, observe: Callable[..., Any], argument: Any) -> Iterator[_Difference]:
        old, new = (_attempt(observe, tokenizer, argument) for tokenizer in (self.source, self.written))
        if not self._matches(old, new):
            yield _Difference(aspect, old, new)

    def _special_tokens(self) -> Iterator[_Difference]:
        change, new = self.change, self.change.new
        # These have no row in the model, and are not missed if the class that adds them is left.
        extra = set() if self.keeps_class else {*_added_on_load(self.source, change.base)}
        for role in ROLES:
            old, found = (tokenizer.special_tokens_map.get(role) for tokenizer in (self.source, self.written))
            wanted = new.conventions.roles.get(role) if role in change.roles else old
            if found != wanted and wanted not in extra:
                yield _Difference(role, wanted, found)
        old, found = set(self.source.all_special_tokens), set(self.written.all_special_tokens)
        named = (text for key, text in new.conventions.config.items() if key.endswith("_token"))
        # A token may join or leave the list if the change touched it.
        asked = {*(token.text for token in self.fresh), *map(str, named)}
        asked.update(extra)
        asked.update(text for pair in self.replacements for text in pair if text)
        asked.update(text for text in old if text in change.base.ids and text not in new.ids)
        if not change.origin.has_json:
            # transformers 5 lists every symbol of a SentencePiece model that it reads, and 4.57 does not.
            asked.update(old.difference(special_tokens(change.origin.config) or ()))
        if self.gate.plan.stock_class and (unasked := (old ^ found) - asked):
            yield _Difference("all_special_tokens", sorted(old & unasked), sorted(found & unasked))
        # The tokens that the class adds when it loads the files would move behind new pieces.
        old, found = (_added_on_load(*each) for each in ((self.source, change.base), (self.written, new)))
        if old != found and (found or self.keeps_class):
            yield _Difference("the tokens that its class adds", old, found)

    def _ids(self) -> Iterator[_Difference]:
        """Checks that each text gets the source's tokens, unless the requested change explains others."""
        gate, change = self.gate, self.change
        base, new = change.base, change.new
        texts = [*gate.texts, *probes(new, most_pieces=PROBED_PIECES, first_id=len(base))]
        words = [f"a{word}b" for word in sorted(base.words() & new.words())[-3:]]
        plain = dict.fromkeys(["a", "a b c d e", *map(_plain, texts)])
        texts = list(dict.fromkeys([*plain, *texts, *control_probes(base), *words]))
        old = _tokens(base, class_ids(self.source, texts))
        found = _tokens(new, class_ids(self.written, texts))
        own = _tokens(new, gate.own_ids(texts, is_stock=self.is_stock))
        read = own
        if not change.keeps_tokens:
            # Loading the base takes seconds. It is spared where tokens that came or went explain everything.
            is_explained = found == own and all(
                before == after or not (base.ids.keys() >= {*after} and new.ids.keys() >= {*before})
                for before, after in zip(old, found, strict=True)
            )
            read = old if is_explained else _tokens(base, Encoder(base, controls=True).encode(texts))
        # A model file, and a tokenizer.json that the source's class would not obey, hold the trained ids.
        may_repair = not self.keeps_class or not base.model.is_json
        is_faithful = old == read or not self.keeps_class
        for text, before, after, was, wanted in zip(texts, old, found, read, own, strict=True):
            is_touched = was != wanted
            if (
                after == before
                and not (is_touched and before == was)
                and (self.keeps_class or after == wanted)
            ):
                self.agreed += [text] * bool(after)
                self.inherited += [text] * (after != wanted)
            elif after == wanted and (is_touched or may_repair):
                continue
            # Where the class departs from the file, nothing says what a changed vocabulary should give.
            elif is_faithful or change.keeps_tokens or (before == was and (text in plain or not is_touched)):
                expected = wanted if is_touched or not self.keeps_class else before
                yield _Difference(f"the tokens of {text[:40]!r}", *_from_first_difference(expected, after))
        for token in self.fresh[:: len(self.fresh) // _PROBED_TOKENS + 1]:
            texts = [f"a{token.text}b", f"a {token.text} b"]
            rows = zip(
                gate.own_ids(texts, is_stock=self.is_stock), class_ids(self.written, texts), strict=True
            )
            for wanted_ids, ids in rows:
                if ids != wanted_ids and (is_faithful or ids.count(token.id) != wanted_ids.count(token.id)):
                    yield _Difference(f"the text around {token.text!r}", *_tokens(new, [wanted_ids, ids]))

    def _decoding(self) -> Iterator[_Difference]:
        pair = self.source, self.written
        # The classes disagree on when to obey this flag, so it is turned off where both have the same.
        same_flag = len({tokenizer.clean_up_tokenization_spaces for tokenizer in pair}) == 1
        options = {"clean_up_tokenization_spaces": False} if same_flag else {}
        asked = {token.id for token in self.fresh}
        texts = self.agreed
        if not texts:
            return
        rows = [class_ids(tokenizer, texts) for tokenizer in pair]
        # Our classes make a control token of every token with a role, as the reader does.
        for skip in (False,) if self.gate.ours else (False, True):
            old, found = (
                tokenizer.batch_decode(ids, skip_special_tokens=skip, **options)
                for tokenizer, ids in zip(pair, rows, strict=True)
            )
            for text, ids, before, after in zip(texts, rows[1], old, found, strict=True):
                # Giving back the text where the source does not is a repair. So is what the decoder of
                # tokenizer.json does with spaces, where a class that had its own is left.
                is_same = after in (before, text) or (
                    not self.keeps_class and before.split() == after.split()
                )
                if not is_same and asked.isdisjoint(ids):
                    yield _Difference(f"decoding {text[:40]!r}", *_from_first_difference(before, after))

    def _inputs(self) -> Iterator[_Difference]:
        """Compares what a model is fed, on texts that the change does not touch."""
        if not self.agreed:
            return
        if self.change.source.adds_bos is not None and not _has_template(self.source, self.change.base):
            # transformers 5 ignores these keys of the source's config. The folder has them built in.
            self.is_template_repaired = True
            for name, value in end_flags(self.change.base).items():
                setattr(self.source, name, value)
        short, long = self.agreed[0], self.agreed[:2][-1]
        room = len(class_ids(self.source, [long])[0]) + 2
        calls: dict[str, dict[str, Any]] = {
            "the inputs for a text": {"text": [short], "return_special_tokens_mask": True},
            "a pair": {"text": [short], "text_pair": [long], "return_token_type_ids": True},
            "truncation": {"text": [long], "text_pair": [long], "truncation": True, "max_length": room + 4},
            "targets": {"text": [short], "text_target": [long]},
        }
        if self.source.pad_token and self.written.pad_token:
            calls["padding"] = {"text": [short, long], "padding": True}
        for aspect, arguments in calls.items():
            yield from self._compare(aspect, _called, arguments)

    def _methods(self) -> Iterator[_Difference]:
        """Checks that the source's own methods, such as Code Llama's for infilling, are still there."""
        cls = type(self.source)
        own = {name for name, member in vars(cls).items() if inspect.isfunction(member) and name[0] != "_"}
        missing = [name for name in sorted(own - _COMMON_METHODS) if not hasattr(self.written, name)]
        if missing and class_named(cls.__name__).name:
            yield _Difference("its methods", missing, [])

    def _load_options(self) -> Iterator[_Difference]:
        if not self.is_stock or self.is_template_repaired:
            return
        gate, change = self.gate, self.change
        has_same_files = gate.configs.has_json == change.origin.has_json
        if self.keeps_class and has_same_files and len(change.new) > _QUICKLY_LOADED:
            return  # One class reads the same keys and the same kinds of file.
        for options in self._option_sets():
            if self._option_difference(options):
                singles = (self._option_difference({name: value}) for name, value in options.items())
                yield from filter(None, [*singles, self._option_difference(options)])

    def _option_sets(self) -> Iterator[dict[str, Any]]:
        """Lists the source class's load options: first those that can be turned on, then the others."""
        parameters = inspect.signature(type(self.source).__init__).parameters
        flags = {
            name: parameter.default
            for name, parameter in parameters.items()
            if isinstance(parameter.default, bool) or name in _TRISTATE_OPTIONS
        }
        # CodeGen's class obeys this one by changing a list that all classes in the process share.
        flags.pop("return_token_type_ids", None)
        if self.change.source.adds_bos is not None:
            flags.update(end_flags(self.change.base))
        # Another class has these built in, but a folder that cannot choose its languages is of no use.
        flags = {name: self.change.origin.config.get(name, value) for name, value in flags.items()}
        flags = flags if self.keeps_class else {}
        codes = self.source.all_special_tokens[-2:]
        languages = {"language": "zh", "task": "translate", **dict(zip(("src_lang", "tgt_lang"), codes))}  # noqa: B905
        on = {name: value for name, value in languages.items() if name in parameters}
        on.update((name, True) for name, value in flags.items() if value is not True)
        off = {name: False for name, value in flags.items() if value is not False}
        yield from filter(None, (on, off))

    def _option_difference(self, options: Mapping[str, Any]) -> _Difference | None:
        source = self.gate.load_source(**options)
        if source is None:
            return None
        aspect = f"loading with {', '.join(f'{name}={value!r}' for name, value in options.items())}"
        try:
            written = self.gate.load_stock(**options)
        except Exception as error:
            # On transformers 4.57, some options need the source's SentencePiece model, which no longer fits.
            return _Difference(aspect, "a tokenizer", error) if self.change.keeps_tokens else None
        old, found = (class_ids(tokenizer, [_SENSITIVE_TEXT]) for tokenizer in (self.source, self.written))
        is_whole = self.change.keeps_tokens and old == found

        def observe(tokenizer: Any) -> list[Any]:
            frames = [_attempt(_frame, tokenizer, key) for key in ("text", "text_target")]
            return [*frames, tokenizer.tokenize(_SENSITIVE_TEXT) if is_whole else None]

        before, after = (_attempt(observe, tokenizer) for tokenizer in (source, written))
        return None if self._matches(before, after) else _Difference(aspect, before, after)


def _plain(text: str) -> str:
    """Returns the text with single spaces between its words, which every class treats alike."""
    return " ".join(text.replace("▁", " ").split())


def _tokens(vocabulary: Vocabulary, rows: list[list[int]]) -> list[list[str]]:
    entries = vocabulary.entries
    return [[entries[index].text if index < len(entries) else f"#{index}" for index in ids] for ids in rows]


def _from_first_difference(first: Any, second: Any) -> tuple[Any, Any]:
    pairs = enumerate(zip(first, second, strict=False))
    start = next((place for place, (a, b) in pairs if a != b), 0)
    return first[start:], second[start:]


def _added_on_load(tokenizer: Any, vocabulary: Vocabulary) -> dict[str, int]:
    """Lists the tokens that loading adds, but for Code Llama's gap marker, which no model is fed."""
    tokens = {
        tokenizer.convert_ids_to_tokens(index): index for index in range(len(vocabulary), len(tokenizer))
    }
    return {text: index for text, index in tokens.items() if text != getattr(tokenizer, "fill_token", None)}


def _attempt(observe: Callable[..., Any], *arguments: Any) -> Any:
    """Returns a call's result or its failure, since what raises for the source must raise here too."""
    try:
        return observe(*arguments)
    except Exception:
        return "an error"


def _setting(tokenizer: Any, name: str) -> Any:
    value = getattr(tokenizer, name, None)
    return value.removeprefix("\ufeff") if isinstance(value, str) else value


def _called(tokenizer: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the result of a call, with tokens in place of ids."""
    inputs = dict(tokenizer(**arguments, verbose=False))
    for name in inputs.keys() & {"input_ids", "labels"}:
        inputs[name] = list(map(tokenizer.convert_ids_to_tokens, inputs[name]))
    return inputs


def _frame(tokenizer: Any, key: str = "text") -> list[str]:
    """Returns the tokens that the class puts around a text or a target, with $A in that text's place."""
    inputs = tokenizer(**{key: _SENSITIVE_TEXT}, return_special_tokens_mask=True, verbose=False)
    marked = zip(
        tokenizer.convert_ids_to_tokens(inputs["input_ids"]), inputs["special_tokens_mask"], strict=True
    )
    runs = groupby(marked, key=lambda pair: pair[1])
    return [text for is_added, run in runs for text in ([token for token, _ in run] if is_added else ["$A"])]


def _has_template(tokenizer: Any, vocabulary: Vocabulary) -> bool:
    return _attempt(_frame, tokenizer) == templates(vocabulary)[0]
