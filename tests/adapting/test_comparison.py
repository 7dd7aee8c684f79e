"""The comparison must pass a model that is its base, and fail each way in which a model can fall short."""

import random
from itertools import combinations

import pytest
import torch
import transformers

from hf_tokext import Corpus
from hf_tokext.comparing.examination import Examination
from hf_tokext.comparing.judging import Keywords, Language, loops, names
from hf_tokext.comparing.speaker import Prompt, Speaker, Written
from hf_tokext.comparing.texts import sample_passages, split_texts
from hf_tokext.files.reading import CONFIGS
from hf_tokext.progress import silent
from tests.adapting.checkpoints import llama
from tests.adapting.fits import CORPUS, ENGLISH, job_for, running

CHINESE = "".join(Corpus(CONFIGS / "samples/zh.txt")).split("。")
PASSAGES = ["。".join(random.Random(seed).sample(CHINESE, 3)) for seed in range(150)]
TERMS = {
    "Kubernetes": "an orchestrator of containers in clusters",
    "ibuprofen": "a drug against fever and inflammation",
    "origami": "the Japanese craft of folding paper",
}


class Scripted:
    """A speaker that quotes, keeps to its topic and knows the terms, apart from its one `fault`."""

    def __init__(self, tokens, fault=None):
        self._tokens, self._fault = tokens, fault

    def bits_per_byte(self, texts):
        return 1.02 if self._fault == "english" else 1.0

    def answer(self, prompts, size):
        rows = self._tokens.encode([self._text(prompt) for prompt in prompts])
        steps = ([self._tokens.meanings[index] for index in row] for row in rows)
        # The tokenizer puts a space before a text.
        whole = ([first.lstrip(), *rest] for first, *rest in steps)
        return [
            Written(
                tuple(bytes([b]) for b in b"".join(each))
                if self._fault == "speed"
                else tuple(filter(None, each))
            )
            for each in whole
        ]

    def _text(self, prompt):
        fault, request = self._fault, prompt.request
        if request is None:
            *lines, start = prompt.text.split("\n")
            rest = next(line for line in lines if line.startswith(start))[len(start) :]
            return rest[:2] + rest[:1:-1] if fault == "quoting" else rest
        for term, meaning in TERMS.items():
            if term in request:
                stutters = fault == ("leading" if request.startswith(term) else "named")
                name = term[:3] + term if stutters else term
                return f"{name} is {'a kind of cube' if fault == 'explained' else meaning}."
        if request.isascii():
            return "Nobody could say." if fault == "chats" else f"Answer: {request[::-1]}"
        faulty = {
            "topic": "这是别的事情。",
            "loops": f"{request}很好很好很好",
            "language": f"{request} It is one of the things that people in the old town know.",
        }
        return faulty.get(fault, f"{request}这是一个问题。")


@pytest.mark.parametrize(
    "fault",
    [
        None,
        "quoting",
        "speed",
        "topic",
        "language",
        "loops",
        "named",
        "leading",
        "explained",
        "english",
        "chats",
    ],
)
def test_each_fault_fails_its_own_measure(base, extended, fault):
    tokens, texts = job_for(base("llama"), extended).tokens, split_texts(PASSAGES, [*TERMS])
    examination = Examination(texts.reporting, tokens, texts.is_foreign, has_pieces=True)
    examination.hear(Scripted(tokens[0]))
    comparison = examination.compare(Scripted(tokens[1], fault))
    assert [each.name for each in comparison.measures if not each.passed] == ([fault] if fault else [])
    assert comparison.passed == (fault is None) and comparison["quoting"].base == 1
    assert comparison["explained"].base == comparison["named"].base == len(TERMS)


def test_a_model_that_is_compared_with_itself_passes(base):
    job, texts = job_for(base("llama"), base("llama")), split_texts(CORPUS, ["riverside"])
    examination = Examination(texts.reporting, job.tokens, texts.is_foreign, has_pieces=True)
    with running(job) as network:
        examination.hear(Speaker(network, job.tokens[0]))
        comparison = examination.compare(Speaker(network, job.tokens[1]))
    assert comparison.passed and all(each.base == each.result for each in comparison.measures)


@pytest.mark.parametrize("count", [10, 60, 150])
def test_no_text_is_in_two_parts(count):
    parts = split_texts(sample_passages(Corpus(PASSAGES[:count] * 2), silent)[0], ["origami"])[:3]
    for one, other in combinations(parts, 2):
        for field in ("passages", "topics", "templates", "english", "chats"):
            assert getattr(one, field) and not {*getattr(one, field)} & {*getattr(other, field)}, field
    training, choosing, reporting = (part.questions["origami"] for part in parts)
    assert len({*choosing, *reporting, *training}) == len({*training}) + 4


def test_every_other_request_to_train_on_is_a_sentence_of_the_training_passages():
    passages = [f"第{number}条河流入大海。{'很长的句子' * 9}。" for number in range(100)]
    training = split_texts(passages, []).training
    sentences = [request for request in training.templates if "{}" not in request]
    assert sentences == [text.partition("很")[0] for text in training.passages]
    assert len(training.templates) == 2 * len(sentences)


@pytest.mark.parametrize("language", ["zh", "en", "ja", "ar", "hi", "th", "tr"])
def test_requests_are_in_the_language_of_a_real_corpus(shared, language):
    from hf_tokext.comparing.texts import _shipped

    corpus = Corpus(shared / "corpus" / language / "train.jsonl", max_documents=300)
    texts = split_texts(sample_passages(corpus, silent)[0][:400], [])
    assert texts.reporting.templates[0] == _shipped()["requests"][language]["templates"][0]
    judge = Language(texts.choosing.passages, texts.choosing.english)
    assert texts.is_foreign == (language != "en") and texts.reporting.topics
    if texts.is_foreign:
        assert sum(judge.matches(text[:60]) for text in texts.reporting.passages) > 0.8 * len(
            texts.reporting.passages
        )
        assert not any(judge.matches(text[:120]) for text in texts.reporting.english)


def test_an_unknown_language_is_asked_about_its_bare_topics():
    texts = split_texts(
        [f"Река течёт через старый город номер {n}." for n in range(20)], ["人工智能", "Москва"]
    )
    assert texts.reporting.templates == ["{}?"] and texts.is_foreign
    assert [each[0] for each in texts.reporting.questions.values()] == ["什么是人工智能？", "What is Москва?"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("kubernetes is", True),
        ("KubKubernetes is", False),
        ("Kub Kubernetes is", False),
        ("Kubernetes runs yourKubernetes", False),
        ("A kube is", False),
    ],
)
def test_a_term_is_named_only_without_a_stutter(text, named):
    assert names(text, "Kubernetes") == named
    assert names("It is an antibody.", "antibody")


def test_loops_and_keywords():
    assert (
        loops("好的，好的，好的，")
        and loops("the end the end the end")
        and not loops("好的，好的。1,000,000")
    )
    keywords = Keywords(ENGLISH)
    assert keywords.agree("It is folding papers.", "The craft of folding paper.", "What is origami?")
    assert not keywords.agree("Origami is from the river.", "Origami is folding paper.", "What is origami?")


@pytest.mark.parametrize("caches", [True, False])
def test_a_speaker_writes_what_transformers_generates(tiny, tmp_path, monkeypatch, caches):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False, raising=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(llama(tmp_path, tiny("llama")))
    job, prompts = (
        job_for(tmp_path, tmp_path),
        [Prompt(f"The river {end}") for end in ("runs to the sea", "is", "and I")],
    )
    tokens = job.tokens[0]
    with running(job) as network:
        assert network._caches
        network._caches = caches
        written = Speaker(network, tokens).write(prompts, 12)
    for prompt, each in zip(prompts, written, strict=True):
        row = torch.tensor([tokens.ids(prompt)])
        ids = model.generate(row, max_new_tokens=len(each.steps), do_sample=False)[0, row.shape[1] :]
        assert each.steps == tuple(tokens.meanings[index] for index in ids)
