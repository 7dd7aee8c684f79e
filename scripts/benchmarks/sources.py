"""CPU time of show, convert and extend, as ratios to loading and saving the same source with transformers.

python scripts/benchmarks/sources.py ../shared/vocab/qwen3 ../shared/vocab/gemma3
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

PEER = (
    "import sys, transformers as t; t.AutoTokenizer.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"
)
OURS = "from hf_tokext.cli import main; main()"
TARGETS = {"show": 0.6, "convert": 1.6, "extend": 2.0}


def cpu_seconds(code: str, *arguments: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def measure(source: str, scratch: Path) -> None:
    corpus = scratch / "corpus.txt"
    corpus.write_text("龘靐齉爩麤，鱻灥飝厵。\n" * 20, "utf-8")
    arguments: dict[str, list[object]] = {
        "show": ["白日依山尽 Hello"],
        "convert": ["-o", scratch / "converted"],
        "extend": [corpus, "--add", 5, "--no-evidence", "-o", scratch / "extended"],
    }
    peer = cpu_seconds(PEER, source, scratch / "peer")
    print(f"{source}: transformers takes {peer:.1f} s", flush=True)
    for command, target in TARGETS.items():
        ratio = cpu_seconds(OURS, command, source, *arguments[command]) / peer
        print(f"  {command:<8} {ratio:.2f} (target {target})", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))
