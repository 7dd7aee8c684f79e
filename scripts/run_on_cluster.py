"""Encode a corpus, or count it for `extend`, on one of datatrove's executors.

python scripts/run_on_cluster.py encode TOKENIZER CORPUS... -o DIR --tasks 8
python scripts/run_on_cluster.py count BASE CORPUS... -o COUNTS --tasks 500 --executor slurm --partition cpu
hf-tokext extend BASE COUNTS --add 20000 -o DIR

Every path must be one that all machines can reach. After a failure, run the same command again.
"""

import argparse
import os
import shlex
import sys

from datatrove.executor import LocalPipelineExecutor, RayPipelineExecutor, SlurmPipelineExecutor

from hf_tokext import Corpus
from hf_tokext.cluster import CountStep, EncodeStep, GatherStep


def executor(arguments: argparse.Namespace, step, tasks: int, depends=None):
    logs = os.path.abspath(arguments.logs or f"{os.path.normpath(arguments.output)}-logs")
    common = {"pipeline": [step], "tasks": tasks, "depends": depends, "logging_dir": f"{logs}/{step.name}"}
    if arguments.executor == "local":
        return LocalPipelineExecutor(**common, workers=min(arguments.workers or os.cpu_count(), tasks))
    common.update(workers=arguments.workers or -1, cpus_per_task=1, mem_per_cpu_gb=arguments.memory)
    if arguments.executor == "ray":
        return RayPipelineExecutor(**common)
    return SlurmPipelineExecutor(
        **common,
        job_name=f"hf-tokext-{step.name}",
        partition=arguments.partition,
        time=arguments.time,
        # The nodes run this same Python.
        env_command=f'export PATH={shlex.quote(os.path.dirname(sys.executable))}:"$PATH"',
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["encode", "count"])
    parser.add_argument("tokenizer")
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("-o", "--output", required=True)
    parser.add_argument("--tasks", type=int, required=True)
    parser.add_argument("--workers", type=int, help="how many tasks run at once")
    parser.add_argument("--executor", choices=["local", "slurm", "ray"], default="local")
    parser.add_argument("--partition", help="Slurm's")
    parser.add_argument("--time", default="04:00:00", help="Slurm's limit for one task")
    parser.add_argument("--memory", type=int, default=2, help="GB for one task")
    parser.add_argument("--logs", help="where datatrove notes finished tasks; default: DIR-logs")
    parser.add_argument("--text-column")
    parser.add_argument("--skip-bad", action="store_true")
    parser.add_argument("--format", choices=["parquet", "megatron"], default="parquet")
    parser.add_argument("--pack", type=int)
    parser.add_argument("--eos", action="store_true")
    parser.add_argument(
        "--boundaries",
        choices=["base", "words", "phrases"],
        default="base",
        help="for count: as extend will get",
    )
    parser.add_argument(
        "--protect",
        choices=["ascii", "none"],
        default="ascii",
        help="for count: whether extend protects ASCII",
    )
    arguments = parser.parse_args(argv)
    if arguments.executor == "slurm" and not arguments.partition:
        parser.error("--executor slurm needs --partition")

    paths = map(os.path.abspath, arguments.corpus)
    corpus = Corpus(*paths, text_column=arguments.text_column, skip_bad=arguments.skip_bad)
    if arguments.job == "count":
        settings = {"boundaries": arguments.boundaries, "protect": arguments.protect}
        step = CountStep(arguments.tokenizer, arguments.output, corpus=corpus, **settings)
        executor(arguments, step, arguments.tasks).run()
    else:
        settings = {"format": arguments.format, "pack": arguments.pack, "eos": arguments.eos}
        step = EncodeStep(arguments.tokenizer, arguments.output, corpus=corpus, **settings)
        tasks = executor(arguments, step, arguments.tasks)
        executor(arguments, GatherStep(arguments.output), 1, depends=tasks).run()


if __name__ == "__main__":
    main()
