import json
import os
import shutil
import subprocess
import time

import pytest
from transformers import AutoTokenizer

from hf_tokext import TokextError, convert, extend, prune, push, show
from hf_tokext.checkpoints.files import tokenizer_files
from hf_tokext.runtime.tokenizer.settings import WORDS_FILE
from tests.loopback_hub import READ_TOKEN, TOKEN, loopback_hub
from tests.support import stacks

pytestmark = pytest.mark.filterwarnings("ignore:Use 'content=:DeprecationWarning")

REPO = "me/tok"
OLD = {
    "README.md": b"My own card",
    "model.safetensors": b"weights",
    "ice_text.model": b"the checkpoint's own",
    "onnx/tokenizer.json": b"{}",
    "tokenizer.json": b"{}",
    "added_tokens.json": b"{}",
    "vocab.txt": b"[UNK]\na",
    "additional_chat_templates/old.jinja": b"",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with loopback_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def folder(converted, tmp_path):
    return shutil.copytree(converted("llama"), tmp_path / "folder")


def contents(folder):
    return {path.name: path.read_bytes() for path in tokenizer_files(folder)}


def state(hub):
    return {name: dict(repo.refs) for name, repo in hub.repos.items()}


@pytest.mark.parametrize("name", ["llama", "chatglm-6b", "chatglm3-6b", "byte-bpe"])
def test_what_was_pushed_loads_through_autotokenizer(hub, cli, converted, name):
    run = cli("push", converted(name), REPO)
    assert (run.code, run.err) == (0, "")
    assert f"{hub.url}/{REPO}/commit/{hub.repos[REPO].sha('main')}" in run.out
    assert hub.count("POST", "/commit/") == 1
    there, here = (
        AutoTokenizer.from_pretrained(at, trust_remote_code=True) for at in (REPO, converted(name))
    )
    assert type(there).__name__ == type(here).__name__
    assert there("你好 world\n  x") == here("你好 world\n  x")


@pytest.mark.parametrize("stack", ["t433", "t457"])
def test_it_loads_from_the_hub_on_old_transformers(hub, converted, on_stack, tmp_path, stack):
    push(converted("chatglm3-6b"), REPO)
    load = f"transformers.AutoTokenizer.from_pretrained({REPO!r}, trust_remote_code=True)"
    command = [stacks.python(stack), "-I", "-c", f"import transformers; print({load}.encode('hello world'))"]
    run = subprocess.run(command, env={**os.environ, "HF_MODULES_CACHE": str(tmp_path)}, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    here = AutoTokenizer.from_pretrained(converted("chatglm3-6b"), trust_remote_code=True)
    assert json.loads(run.stdout) == here.encode("hello world")


def test_a_new_repo_gets_a_card_with_usage_and_measured_facts(hub, converted):
    from hf_tokext.files.reading import CONFIGS

    result = push(converted("chatglm3-6b"), "tok")
    assert (result.repo, result.new_repo, hub.repos[REPO].private) == (REPO, True, True)
    card = hub.repos[REPO].files()["README.md"].decode()
    tokenizer = AutoTokenizer.from_pretrained(REPO, trust_remote_code=True)
    lines = (CONFIGS / "samples/zh.txt").read_text("utf-8").splitlines()
    tokens = sum(map(len, tokenizer(lines, add_special_tokens=False)["input_ids"]))
    assert f'from_pretrained("{REPO}", trust_remote_code=True)' in card
    assert f"| Tokens | {len(tokenizer):,} |" in card and f"| {tokens:,} |" in card
    assert "<s>" not in card and "&#60;&#124;user&#124;&#62;" in card


def test_stale_tokenizer_files_go_and_all_else_stays(hub, folder):
    repo = hub.add(REPO, OLD)
    before = repo.files()
    (folder / "README.md").write_text("Another card")
    (folder / "model.safetensors").write_text("other weights")
    (folder / "corpus.txt").write_text("private")
    result = push(folder, REPO)
    stale = ("added_tokens.json", "additional_chat_templates/old.jinja", "vocab.txt")
    assert result.removed == stale
    assert result.left_out == ("README.md", "corpus.txt", "model.safetensors")
    assert repo.files() == {name: data for name, data in before.items() if name not in stale} | contents(
        folder
    )
    assert len(repo.commits) == 2


@pytest.mark.parametrize("holds", ["nothing", "ours", "foreign"])
def test_a_file_that_only_has_a_tokenizers_name_stays(hub, folder, holds):
    names = ["id_map.json", "tuning.svg", WORDS_FILE, *["vocab.txt", "merges.txt"] * (holds != "foreign")]
    mine = dict.fromkeys(names, b"mine")
    repo = hub.add(REPO, {"nothing": {}, "ours": contents(folder), "foreign": OLD}[holds] | mine)
    push(folder, REPO)
    assert (mine | contents(folder)).items() <= repo.files().items()


def test_a_strangers_file_is_never_replaced_and_our_own_is_removed(hub, folder, tmp_path):
    pruned = prune(folder, ["hello world"], tmp_path / "pruned", remove=3, auto_class="exact").folder.path
    hub.add(REPO, {"id_map.json": b"mine"})
    with pytest.raises(TokextError, match=r"would replace its id_map\.json"):
        push(pruned, REPO)
    assert not hub.count("POST", "/")
    push(pruned, "me/other")
    assert "tokenizer.model" in push(folder, "me/other").replaced
    assert hub.repos["me/other"].files().keys() == {".gitattributes", "README.md", *contents(folder)}


def test_a_second_push_makes_no_commit(hub, cli, folder):
    push(folder, REPO)
    assert "up to date" in cli("push", folder, REPO).out
    assert hub.count("POST", "/commit/") == 1
    push(folder, REPO, revision="v1")
    assert hub.repos[REPO].sha("v1") == hub.repos[REPO].sha("main")


def test_a_dry_run_only_reads(hub, cli, folder, monkeypatch):
    hub.add(REPO, OLD)
    monkeypatch.delenv("HF_TOKEN")
    run = cli("push", folder, REPO, "--dry-run")
    assert "Would remove: added_tokens.json, additional_chat_templates/old.jinja" in run.out
    assert "the new private repo me/other" in cli("push", folder, "me/other", "--dry-run").out
    assert all(line.startswith(("GET", "HEAD")) for line in hub.log)


@pytest.mark.parametrize(("flags", "ref"), [(["--revision", "a/b"], "a/b"), (["--create-pr"], "refs/pr/1")])
def test_a_branch_or_a_pull_request_leaves_main_alone(hub, cli, folder, flags, ref):
    repo = hub.add(REPO, OLD)
    main = repo.sha("main")
    run = cli("push", folder, REPO, *flags)
    assert run.code == 0 and ("discussions/1" in run.out) == (ref == "refs/pr/1")
    assert repo.sha("main") == main
    assert contents(folder).items() <= repo.files(ref).items() and "vocab.txt" not in repo.files(ref)


def test_the_model_goes_up_only_when_asked(hub, folder):
    with pytest.raises(TokextError, match="holds no weights"):
        push(folder, REPO, with_model=True)
    (folder / "model-00001-of-00001.safetensors").write_text("new")
    (folder / "config.json").write_text('{"vocab_size": 99999}')
    assert {"config.json", "model-00001-of-00001.safetensors"} < set(
        push(folder, REPO, with_model=True).added
    )
    hub.add("me/old", OLD)
    with pytest.raises(TokextError, match="removes no weights"):
        push(folder, "me/old", with_model=True)


def test_a_repo_is_never_left_with_more_tokens_than_rows(hub, folder):
    hub.add(REPO, {"config.json": json.dumps({"vocab_size": 7}).encode()})
    with pytest.raises(TokextError, match="the model 7 rows"):
        push(folder, REPO, dry_run=True)


def test_a_new_repo_is_private_and_an_old_one_keeps_its_visibility(hub, cli, folder):
    assert "new private repo" in cli("push", folder, "me/a").out
    assert "new public repo" in cli("push", folder, "me/b", "--public").out
    assert "the private repo" in cli("push", folder, "me/a", "--public").out
    assert "the public repo" in cli("push", folder, "me/b").out
    assert (hub.repos["me/a"].private, hub.repos["me/b"].private) == (True, False)
    assert "contradict" in cli("push", folder, "me/c", "--public", "--private").err


@pytest.mark.parametrize(
    "held",
    [
        {"chat_template.jinja": b"{{ messages }}"},
        {"tokenizer_config.json": b'{"chat_template": "{{ messages }}"}'},
    ],
)
def test_a_repo_does_not_lose_its_chat_template(hub, folder, held):
    hub.add(REPO, contents(folder) | held)
    with pytest.raises(TokextError, match="lose its chat template"):
        push(folder, REPO)
    assert not hub.count("POST", "/")


def test_a_file_that_outranks_ours_is_judged(hub, folder, shared):
    [tekken] = (shared / "vocab/mistral-tekken").glob("tekken*.json")
    hub.add(REPO, {"tekken.json": tekken.read_bytes()})
    with pytest.raises(TokextError, match=r"prefer the tekken\.json"):
        push(folder, REPO)


def test_a_model_type_that_would_choose_other_ids_is_refused(hub, tiny, tmp_path):
    text = [f"{who} of the {what}, and so on" for who in "abcdefg" for what in ("town", "river", "sea")]
    folder = extend(
        tiny("byte-bpe"), text, tmp_path / "new", add=5, boundaries="phrases", protect="none", evidence=False
    ).folder
    hub.add(REPO, {"config.json": b'{"model_type": "qwen2", "vocab_size": 512}'})
    with pytest.raises(TokextError, match=r"beside the repo's config\.json"):
        push(folder.path, REPO)
    # The advice works.
    (folder.path / "config.json").write_bytes(hub.repos[REPO].files()["config.json"])
    convert(folder.path, folder.path, overwrite=True)
    push(folder.path, REPO)
    assert AutoTokenizer.from_pretrained(REPO).encode(text[0]) == show(folder.path, text[0])[0].ids


def test_the_index_and_the_imports_say_what_belongs_to_a_model(hub, folder):
    shard = "model.safetensors-00001-of-00001.safetensors"
    needed = {
        "config.json": '{"auto_map": {"AutoModelForCausalLM": "modeling_qwen.QWenLMHeadModel"}}',
        "model.safetensors.index.json": json.dumps({"weight_map": {"wte.weight": shard}}),
        "modeling_qwen.py": "import os\nfrom .qwen_generation_utils import (\n    a,\n)",
        "qwen_generation_utils.py": "def f():\n    from . import kernels, more",
        **dict.fromkeys(["kernels.py", "more.py", shard], "pass"),
    }
    for name, text in (needed | {"train.py": "KEY = 1"}).items():
        (folder / name).write_text(text)
    result = push(folder, REPO, with_model=True)
    assert needed.keys() <= hub.repos[REPO].files().keys() and result.left_out == ("train.py",)
    (folder / shard).unlink()
    with pytest.raises(TokextError, match="which is not there"):
        push(folder, "me/other", with_model=True)


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("fault", "sentence"),
    [
        (lambda hub, patch: patch.delenv("HF_TOKEN"), "not logged in"),
        (lambda hub, patch: patch.setenv("HF_TOKEN", "loopback-expired"), "did not accept your token (401)"),
        (lambda hub, patch: patch.setenv("HF_TOKEN", READ_TOKEN), "may not write there (403)"),
        (lambda hub, patch: hub.fail("*", "/", 503), "unavailable (503)"),
        (lambda hub, patch: hub.fail("POST", "/preupload/", 503), "unavailable (503)"),
        (lambda hub, patch: hub.fail("PUT", "/lfs/", 503), "unavailable (503)"),
        (lambda hub, patch: hub.fail("POST", "/commit/", 503), "unavailable (503)"),
        (lambda hub, patch: hub.fail("POST", "/commit/", 429), "limiting your requests (429)"),
        (lambda hub, patch: hub.stop(), "cannot connect to http://127.0.0.1"),
    ],
)
def test_each_failure_has_its_sentence_and_changes_nothing(
    hub, cli, folder, monkeypatch, fault, sentence, exists
):
    if exists:
        hub.add(REPO, OLD)
    before = state(hub)
    fault(hub, monkeypatch)
    run = cli("push", folder, REPO, "--revision", "new")
    assert run.code == 1 and sentence in run.err and run.err.endswith("Nothing was changed.\n")
    assert run.err.count("\n") == 1 and "loopback-" not in run.err + run.out
    assert state(hub) == before


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("step", ["/repos/create", "/validate-yaml", "/preupload/", "/commit/"])
def test_a_passing_fault_is_retried_and_commits_once(hub, folder, step, after):
    hub.fail("POST", step, 503, times=1 if after else 2, after=after)
    result = push(folder, REPO)
    repo = hub.repos[REPO]
    assert len(repo.commits) == 2 and result.commit == repo.sha("main")
    assert contents(folder).items() <= repo.files().items()


def test_a_lost_answer_is_found_out_although_stale_files_are_gone(hub, folder):
    repo = hub.add(REPO, OLD)
    hub.fail("POST", "/commit/", 503, times=1, after=True)
    assert push(folder, REPO).commit == repo.sha("main") and len(repo.commits) == 2


def test_a_pull_request_is_never_opened_twice(hub, folder):
    repo = hub.add(REPO, OLD)
    hub.fail("POST", "/commit/", 503, times=1, after=True)
    with pytest.raises(TokextError, match="see whether the pull request was opened"):
        push(folder, REPO, create_pr=True)
    assert list(repo.refs) == ["main", "refs/pr/1"]


def test_a_commit_that_cannot_be_looked_up_is_not_called_unmade(hub, folder):
    hub.add(REPO, OLD)
    hub.on_commit = lambda files: hub.fail("*", "/", 503)
    hub.fail("POST", "/commit/", 503, times=1, after=True)
    with pytest.raises(TokextError, match=r"may have arrived: push again to find out\.$"):
        push(folder, REPO)


def test_a_new_repo_that_cannot_be_removed_is_owned_up_to(hub, folder):
    hub.fail("POST", "/commit/", 503)
    hub.fail("DELETE", "/repos/delete", 503)
    with pytest.raises(TokextError, match=r"\(503\).*minutes\. The new repo was made, and is still there"):
        push(folder, REPO)


def test_someone_elses_commit_is_not_overwritten(hub, folder):
    repo = hub.add(REPO, OLD)
    hub.on_commit = lambda files: repo.commit("main", {"tokenizer.json": b"theirs"})
    with pytest.raises(TokextError, match="someone else committed"):
        push(folder, REPO)
    assert repo.files() == {"tokenizer.json": b"theirs"}


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json", "vocab.txt"])
def test_a_commit_that_differs_is_reported(hub, folder, name):
    hub.on_commit = lambda files: files.update({name: b"spoiled"})
    hub.add(REPO, OLD)
    with pytest.raises(TokextError, match=f"differs from the folder in {name}"):
        push(folder, REPO)


def test_bad_arguments_are_refused_before_anything_is_sent(hub, folder):
    hub.add(REPO, OLD)
    for arguments, options, message in [
        ((REPO, str(folder)), {}, "no such folder"),
        ((folder, "https://example.com/a/b"), {}, "not a repo's name"),
        ((folder, REPO), {"private": True}, "exists and is public"),
        ((folder, REPO), {"create_pr": True, "revision": "none"}, "no branch none"),
    ]:
        with pytest.raises(TokextError, match=message):
            push(*arguments, **options)
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(TokextError, match="failed its check"):
        push(folder, REPO)
    assert not hub.count("POST", "/")


@pytest.mark.parametrize("card", ["分词器".encode("gbk"), b"---\nlicense: [\n---"], ids=["gbk", "yaml"])
def test_an_invalid_card_leaves_no_repo(hub, folder, card):
    (folder / "README.md").write_bytes(card)
    with pytest.raises(TokextError, match=r"README\.md is no valid model card.*Nothing was changed"):
        push(folder, REPO)
    assert hub.repos == {}


def test_the_token_is_stored_nowhere(hub, folder, tmp_path):
    push(folder, REPO)
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in data for data in [*written, *hub.repos[REPO].files().values()])


def test_a_term_list_named_like_a_vocabulary_is_not_uploaded(hub, folder):
    (folder / "vocab.txt").write_text("a private term\n")
    assert "vocab.txt" in push(folder, "me/tok", dry_run=True).left_out


def test_a_model_goes_up_with_its_processor_and_modules(hub, folder):
    parts = ["config.json", "preprocessor_config.json", "modules.json", "1_Pooling/config.json"]
    (folder / "1_Pooling").mkdir()
    for name in [*parts, "model.safetensors", "1_Pooling/notes.txt"]:
        (folder / name).write_text("{}")
    (folder / "modules.json").write_text('[{"path": ""}, {"path": "1_Pooling"}]')
    added = push(folder, "me/model", with_model=True).added
    assert {*parts} <= {*added} and "1_Pooling/notes.txt" not in added
