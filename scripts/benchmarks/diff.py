"""CPU time of diff, as a ratio to loading both sources with transformers.

python scripts/benchmarks/diff.py ../shared/vocab/qwen3 OTHER
"""

import sys

from sources import OURS, cpu_seconds

PEER = "import sys, transformers as t; [t.AutoTokenizer.from_pretrained(each) for each in sys.argv[1:]]"

if __name__ == "__main__":
    peer, ours = cpu_seconds(PEER, *sys.argv[1:3]), cpu_seconds(OURS, "diff", *sys.argv[1:3])
    print(f"transformers takes {peer:.1f} s, and diff {ours:.1f} s: {ours / peer:.2f} (target 1)")
