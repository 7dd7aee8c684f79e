"""Looks at a GGUF file through llama.cpp and through gguf's own reader, never through ours."""

import json
import subprocess

import gguf


def run(*command, text=""):
    result = subprocess.run(list(map(str, command)), input=text.encode(), capture_output=True, timeout=300)
    assert result.returncode == 0, result.stderr.decode(errors="replace")[-2000:]
    return result.stdout


def llama_ids(file, text, *flags):
    return json.loads(run("llama-tokenize", "-m", file, "--stdin", "--ids", "--no-escape", *flags, text=text))


def metadata(file):
    fields = gguf.GGUFReader(file).fields
    return {key.removeprefix("tokenizer.ggml."): field.contents() for key, field in fields.items()}


def tensors(file):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}


def edit_json(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text("utf-8")) | entries))
