"""The one Python file of a folder, which is joined from the modules of runtime/."""

import ast
import re
import sys
from collections import Counter

import pytest
from transformers import AutoTokenizer

from hf_tokext.writing.code import code_files


@pytest.fixture(params=["sentencepiece", "words"])
def source(request):
    (content,) = code_files(request.param).values()
    return content.decode()


def test_no_two_modules_define_one_name(source):
    names = Counter()
    for node in ast.parse(source, feature_version=(3, 9)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names[node.name] += 1
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names.update(alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names.update(
                each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)
            )
    assert len(names) > 50 and not [name for name, count in names.items() if count > 1]


def test_the_header_names_every_library(source):
    header = ast.get_docstring(ast.parse(source))
    stated = re.findall(r"^\s*(?:import (\w+)|from (\w+)[\w.]* import)", source, re.MULTILINE)
    late = re.findall(r'(?:import_module|package)\("(\w+)', source)
    libraries = {*map("".join, stated), *late} - sys.stdlib_module_names
    assert "transformers" in libraries and not [name for name in libraries if name not in header]


def test_saving_over_a_folder_of_many_files_removes_them(converted, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(converted("chatglm3-6b"), trust_remote_code=True)
    tokenizer.save_pretrained(tmp_path)
    joined = (tmp_path / "tokenization_glm.py").read_bytes()
    (tmp_path / "tokenization_glm.py").write_text("from .glm_chat import ChatMixin\n")
    for name in ("glm_chat.py", "glm_mine.py"):
        (tmp_path / name).touch()
    tokenizer.save_pretrained(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.py")) == ["glm_mine.py", "tokenization_glm.py"]
    assert (tmp_path / "tokenization_glm.py").read_bytes() == joined
