"""Virtual environments with other versions of transformers, and without hf_tokext."""

import json
import os
import subprocess
import sys
from pathlib import Path

_COMMON = ["tiktoken", "jinja2"]
STACKS = {
    "t433": ["transformers==4.33.3", "sentencepiece==0.1.99", "protobuf==3.20.3", *_COMMON],
    "t457": ["transformers==4.57.*", "sentencepiece", "protobuf", *_COMMON],
    "t5": ["transformers>=5,<6", "sentencepiece", "protobuf", *_COMMON],
}
# mistral-common caps numpy and changes what transformers loads, so it has an environment of its own.
# tokenizers 1.0 cannot be installed beside transformers. llama-models has Meta's Llama 4 tokenizer.
REFERENCES = {"mistral": ["mistral-common"], "tokenizers1": ["tokenizers>=1,<2", "llama-models==0.3.0"]}
HOME = Path(os.environ.get("HF_TOKEXT_TEST_VENVS", Path(__file__).parents[2] / ".venvs"))


def python(stack):
    return HOME / stack / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _interpreter(stack):
    """The oldest stack runs on Python 3.9, to prove that the copied code does."""
    if stack != "t433":
        return sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in [*pyenv.glob("versions/3.9*/bin/python"), "python3.9", "python3.10", "python3.11"]:
        if subprocess.run(["env", candidate, "-m", "venv", "-h"], capture_output=True).returncode == 0:
            return candidate
    return None


def _uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def install():
    for stack, packages in (STACKS | REFERENCES).items():
        interpreter = _interpreter(stack)
        if interpreter is None:
            print("transformers 4.33 needs Python 3.9, 3.10 or 3.11, so its tests will be skipped.")
            continue
        if stack == "tokenizers1" and sys.version_info < (3, 11):
            print("tokenizers 1.0 needs Python 3.11, so its tests will be skipped.")
            continue
        if not python(stack).exists():
            _uv("venv", "--python", interpreter, HOME / stack)
        _uv("pip", "install", "--python", python(stack), "--upgrade", *packages)


def run(stack, jobs, scratch):
    """Runs the jobs of stack_worker.py in a fresh process, and returns a result for each."""
    result = subprocess.run(
        [python(stack), "-I", Path(__file__).with_name("stack_worker.py")],
        input=json.dumps(jobs, default=str),
        env={**os.environ, "HF_MODULES_CACHE": str(scratch / f"modules-{stack}"), "HF_HUB_OFFLINE": "1"},
        cwd=scratch,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def reference(name, code, *arguments, given=None):
    """Runs code in one of REFERENCES. It gets `given` as JSON on its input, and prints its result as JSON."""
    from tests.conftest import missing

    if not python(name).exists():
        missing(f"needs {' and '.join(REFERENCES[name])}: run scripts/test.sh")
    command = [python(name), "-I", "-c", code, *arguments]
    result = subprocess.run(command, input=json.dumps(given), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


if __name__ == "__main__":
    install()
