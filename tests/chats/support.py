"""Random chats in every layout, with a word of its own in each part, and tokenizers for any template."""

import json
import os
import re
from functools import cache
from importlib.util import find_spec
from itertools import count, groupby
from pathlib import Path
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from hf_tokext.chats.labels import Labeller
from hf_tokext.chats.layouts import Record, read_chat
from tests.conftest import missing
from tests.support.stacks import HOME

WORD = re.compile(r"w\d{5}w")
_CONTROL = re.compile(
    r"""<[|｜][^\s<>'"{}+~]+[|｜]>|<\|\w+>|<\w+\|>|\[/?[A-Z_]{3,}\]|<(?:start|end)_of_\w+>|<sop>|\[gMASK\]"""
    r"""|<seed:[be]os>|<SPECIAL_\d+>|\[e~\[|\]~!?b[\[\]]|</?(?:assistant|user|system)>|<\w+_end>|〈\|EOS\|〉"""
)
_TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
#: Tokens that join an answer's first or last characters to the template's.
_MERGES = [("Ċ", "Ċ"), (".", "Ċ"), ("Ġ", "o"), ("Ġo", "k"), ("Ġ", "Ġ")]


@cache
def shipped_templates(project):
    """The paths of the templates of "trl" or "llama.cpp", by name."""
    if project == "trl":
        folder = Path(find_spec("trl").origin).parent / "chat_templates"
    else:
        folder = Path(os.environ.get("HF_TOKEXT_LLAMA_CPP", HOME / "llama-cpp"), "source/models/templates")
    return {path.stem: path for path in sorted(folder.glob("*.jinja"))}


def template_path(name):
    project, _, stem = name.partition("/")
    if not shipped_templates(project):
        missing("needs llama.cpp's templates: run scripts/install_llama_cpp.sh")
    return shipped_templates(project)[stem]


def controls_of(template):
    built = ["<|system|>", "<|user|>", "<|assistant|>"] * bool(re.search(r"<\|['\"{]", template))
    return list(dict.fromkeys([*_CONTROL.findall(template), *built]))


def tokenizer_for(template):
    """A tokenizer of bytes, whose control tokens are those that the template seems to write."""
    if re.fullmatch(r"(trl|llama\.cpp)/\S+", template):
        template = template_path(template).read_text("utf-8")
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, _MERGES)]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, _MERGES))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(controls_of(template))
    backend.add_tokens([AddedToken(tag, normalized=False) for tag in _TAGS if tag in template])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


class Encoded(NamedTuple):
    """A record's rows as ids and labels and as text, the text of each run of labels, and the omissions."""

    rows: list
    text: str
    learned: list
    omitted: list


class Chats:
    def __init__(self, tokenizer):
        self.tokenizer = tokenizer_for(tokenizer) if isinstance(tokenizer, str) else tokenizer
        self._labeller = Labeller(self.tokenizer)

    def __call__(self, record, **options):
        record = {"messages": record} if isinstance(record, list) else record
        rendered = self._labeller.render(read_chat(Record(record), **options))
        rows = [(ids.tolist(), labels.tolist()) for ids, labels in self._labeller.rows(rendered.passages)]
        runs = [list(run) for _, labels in rows for on, run in groupby(labels, (-100).__ne__) if on]
        text = "".join(self._decode(ids) for ids, _ in rows)
        return Encoded(rows, text, list(map(self._decode, runs)), rendered.omitted)

    def _decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)


def user(content, **fields):
    return {"role": "user", "content": content, **fields}


def assistant(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def result(content, **fields):
    return {"role": "tool", "content": content, **fields}


def call(name="weather", **arguments):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def schema(description="Tells the weather."):
    properties = {"city": {"type": "string", "description": "Its name."}}
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    return {"name": "weather", "description": description, "parameters": parameters}


class Sample:
    """A random `record`. Its `words` must be in its rows, and the `trained` ones must have labels."""

    def __init__(self, chance, layout, *, plain=False):
        self._chance, self._numbers, self._plain = chance, count(chance.randrange(50_000)), plain
        self.words, self.trained = set(), set()
        #: The reasoning of every answer but the last, which a template may drop.
        self.earlier_reasoning, self._reasoning = set(), set()
        self.record = getattr(self, layout)()

    LAYOUTS = ("openai", "trl", "sharegpt", "alpaca", "swift", "chatglm", "chatglm3", "glm4", "preference")

    def _sometimes(self, odds=0.3):
        return not self._plain and self._chance.random() < odds

    def _text(self, trained=False):
        self.words.add(word := f"w{next(self._numbers):05}w")
        self.trained |= {word} if trained else set()
        fillers = self._chance.choices(
            ["你好", "ok", ".", " ", "\n", "😊", '"', "\\", "答：", "\n\n", "<b>"], k=3
        )
        fillers.insert(self._chance.randrange(4), word)
        return "".join(fillers)

    def _answer(self, trained=True, reasons=True):
        """Returns an answer's reasoning, or None, and its text."""
        self.earlier_reasoning |= self._reasoning
        reasoning = self._text(trained) if reasons and self._sometimes() else None
        self._reasoning = set(WORD.findall(reasoning or ""))
        return reasoning, self._text(trained)

    def _inline(self, trained=True):
        reasoning, text = self._answer(trained)
        return f"<think>\n{reasoning}\n</think>\n\n{text}" if reasoning else text

    def _rounds(self):
        """Yields for each round whether it is trained on, and how many tools it calls."""
        rounds, self._has_tools = self._chance.randint(1, 3), self._sometimes(0.4)
        for at in range(rounds):
            calls = self._chance.choice([0, 1, 1, 2]) * self._has_tools
            yield at + 1 == rounds or not self._sometimes(), calls

    def _call(self, trained=True):
        return {"name": "weather", "arguments": {"city": self._text(trained), "days": 2}}

    def _system(self):
        return [{"role": "system", "content": self._text()}] if self._sometimes() else []

    def _tools(self):
        return [schema(self._text())] if self._has_tools else []

    def openai(self):
        messages = [each | {"role": "developer"} for each in self._system()]
        for trained, calls in self._rounds():
            parts = [{"type": "text", "text": self._text()} for _ in range(2)]
            messages.append(user(parts))
            if ids := [f"call_{next(self._numbers)}_of_the_tool" for _ in range(calls)]:
                functions = [self._call(trained) for _ in ids]
                functions = [each | {"arguments": json.dumps(each["arguments"])} for each in functions]
                made = [
                    {"id": i, "type": "function", "function": f} for i, f in zip(ids, functions, strict=True)
                ]
                text = self._text(trained) if self._sometimes() else None
                messages.append(assistant(text, tool_calls=made, weight=int(trained)))
                messages += [result(self._text(), tool_call_id=each) for each in ids]
            reasoning, text = self._answer(trained)
            messages.append(assistant(text, reasoning_content=reasoning, weight=int(trained), refusal=None))
        return {"messages": messages, "tools": [{"type": "function", "function": t} for t in self._tools()]}

    def trl(self):
        prompt = self._system()
        for _, calls in self._rounds():
            prompt.append(user(self._text()))
            if calls:
                prompt.append(assistant("", tool_calls=[{"type": "function", "function": self._call(False)}]))
                prompt.append(result(self._text(), name="weather"))
            prompt.append(assistant(self._inline(False)))
        prompt.append(user(self._text()))
        reasoning, text = self._answer()
        return {"prompt": prompt, "completion": [assistant(text, thinking=reasoning)], "tools": self._tools()}

    def sharegpt(self):
        turns = []
        for _, calls in self._rounds():
            turns.append({"from": "human", "value": self._text()})
            if calls:
                turns.append({"from": "function_call", "value": json.dumps(self._call())})
                turns.append({"from": "observation", "value": json.dumps({"sky": self._text()})})
            reasoning, text = self._answer()
            turns.append({"from": "gpt", "value": text, "reasoning_content": reasoning})
        system = self._text() if self._sometimes() else ""
        return {"conversations": turns, "system": system, "tools": json.dumps(self._tools())}

    def alpaca(self):
        history = [[self._text(), self._inline()] for _ in self._rounds()]
        reasoning, text = self._answer()
        question = {"instruction": self._text(), "input": self._text() if self._sometimes() else ""}
        return question | {"history": history, "output": text, "reasoning_content": reasoning}

    def swift(self):
        messages = self._system()
        for trained, calls in self._rounds():
            messages.append(user(self._text()))
            for _ in range(calls):
                messages.append(
                    {"role": "tool_call", "content": json.dumps(self._call(trained)), "loss": trained}
                )
            messages += [{"role": "tool_response", "content": self._text()} for _ in range(calls)]
            messages.append(assistant(self._inline(trained), loss=trained))
        return {"messages": messages, "tools": json.dumps(self._tools())}

    def chatglm(self):
        history = [[self._text(), self._text(True)] for _ in range(self._chance.randrange(3))]
        return {"prompt": self._text(), "response": self._text(True), "history": history}

    def chatglm3(self):
        turns = self._system()
        for _, calls in self._rounds():
            turns.append(user(self._text()))
            if calls:
                turns += [assistant(self._text(True))] if self._sometimes() else []
                made = {"name": "weather", "parameters": self._call()["arguments"]}
                turns.append({"role": "tool", **made, "observation": {"sky": self._text()}})
            turns.append(assistant(self._text(True)))
        return {"conversations": turns, "tools": self._tools()}

    def glm4(self):
        messages = []
        for _, calls in self._rounds():
            messages.append(user(self._text()))
            if calls:
                arguments = json.dumps(self._call()["arguments"], ensure_ascii=False)
                messages.append(assistant(arguments, metadata="weather"))
                messages.append({"role": "observation", "content": self._text()})
            messages.append(assistant(self._text(True)))
        tools = [{"type": "function", "function": tool} for tool in self._tools()]
        return {"messages": [{"role": "system", "content": "", "tools": tools}] * bool(tools) + messages}

    def preference(self):
        turns = [user(self._text()), assistant(self._text()), user(self._text())]
        chosen, rejected = assistant(self._text(True)), assistant("w99999w")
        return self._chance.choice(
            [
                {"conversations": turns, "chosen": chosen, "rejected": rejected},
                {"chosen": [*turns, chosen], "rejected": [*turns, rejected]},
                {"prompt": turns, "chosen": [chosen], "rejected": [rejected]},
            ]
        )

    def check(self, encoded):
        """Each word is in a row, and exactly the words of trained answers have labels, once each."""
        written = set(WORD.findall(encoded.text))
        assert written <= self.words and self.words - written <= self.earlier_reasoning
        assert not re.search("""['"](thinking|text)['"]: ['"]""", encoded.text), "a list of parts was printed"
        assert (written != self.words) == any("reasoning" in each for each in encoded.omitted)
        assert sorted(WORD.findall("".join(encoded.learned))) == sorted(self.trained & written)
