from pathlib import Path
from typing import Annotated

import typer

from .. import corpus_options as co
from ..options import Family
from ..progress import progress_bar
from ..terminal import plural, print_notes, printable


@co.corpus_flags(without=("weights",))
def export(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER",
            help="A model's folder, such as adapt writes. For the vocabulary alone, any tokenizer.",
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.gguf", help="The file to write.")],
    base_gguf: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The GGUF of the model that was adapted, quantised or not."),
    ] = None,
    llama_cpp: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A checkout of llama.cpp, whose converter is run. For fine-tuned models."
        ),
    ] = None,
    converter_flag: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FLAG", help="A flag for that converter, as in --converter-flag=--no-mtp. Repeat it."
        ),
    ] = None,
    corpus: Annotated[
        list[str] | None,
        typer.Option(
            "--corpus", metavar="CORPUS...", help=f"Compare the ids on this text too. {co.CORPUS_HELP}"
        ),
    ] = None,
    *,
    read: co.Reader,
    family: Family = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
) -> None:
    """Write a GGUF file that gives the same ids in llama.cpp: a model, or the vocabulary alone."""
    from ...exporting.export import export

    texts = read(*corpus) if corpus else None
    with progress_bar() as progress:
        result = export(
            folder,
            output,
            base_gguf=base_gguf,
            llama_cpp=llama_cpp,
            converter_flags=converter_flag or (),
            corpus=texts,
            family=family,
            overwrite=overwrite,
            progress=progress,
        )

    if not result.tensors:
        print(
            "This file has no weights, and cannot run. For a model that does, pass --base-gguf FILE, the "
            "GGUF of the model that was adapted, or --llama-cpp DIR, a checkout whose converter writes the "
            "weights."
        )
    co.print_corpus(texts)
    if result.replaced:
        copied = plural(result.tensors - len(result.replaced), "other tensor")
        print(printable(f"Rebuilt {' and '.join(result.replaced)}, and copied the base's {copied}."))
    if result.compared_texts:
        compared = f"{plural(result.compared_texts, 'text')} of {plural(result.compared_tokens, 'token')}"
        print(f"llama-tokenize gives the folder's ids on {compared}.")
    print_notes(result.notes)
    content = plural(result.tensors, "tensor") if result.tensors else "no weights"
    size = co.format_bytes(result.path.stat().st_size)
    kind = f"{result.algorithm}, pre-tokenizer {result.pre_tokenizer}"
    print(printable(f"Wrote {result.path}: {size}, {result.size:,} tokens ({kind}), {content}."))
