"""Usage: python converter_hook.py CONVERTER ARGUMENT... < METADATA.json

Runs llama.cpp's converter with our tokenizer metadata in place of its own, because its own step refuses a
changed tokenizer by its hash. It changes nothing in the checkout, and imports nothing of ours.
"""

import json
import os
import runpy
import sys
from typing import Any

_TEMPLATES = "tokenizer.chat_templates"


def main() -> None:
    metadata = json.load(sys.stdin)
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    converter = runpy.run_path(sys.argv[0])
    gguf = converter["gguf"]
    # Checkouts from before April 2025 use the shorter name.
    model_class = converter.get("ModelBase") or converter["Model"]
    initialise, write_header = model_class.__init__, gguf.GGUFWriter.write_header_to_file

    def initialise_without_tokenizer(model: Any, *arguments: Any, **options: Any) -> None:
        # Set on the instance, these attributes override the tokenizer methods of any architecture's class.
        model.set_vocab = lambda: None
        model.get_vocab_base_pre = lambda tokenizer: "default"
        initialise(model, *arguments, **options)

    def write_header_with_tokenizer(writer: Any, *arguments: Any, **options: Any) -> None:
        # The converter's own entries, such as a reranker's template, are kept unless ours have the same key.
        theirs = {key: entry for key, entry in writer.kv_data[0].items() if key not in metadata}
        if (names := writer.kv_data[0].get(_TEMPLATES)) and _TEMPLATES in metadata:
            metadata[_TEMPLATES][0] = sorted({*names.value, *metadata[_TEMPLATES][0]})
        writer.kv_data[0].clear()
        for key, (value, kind) in metadata.items():
            content = bytes(value) if key.endswith("charsmap") else value
            writer.add_key_value(key, content, gguf.GGUFValueType(kind))
        writer.kv_data[0].update(theirs)
        write_header(writer, *arguments, **options)

    model_class.__init__ = initialise_without_tokenizer
    gguf.GGUFWriter.write_header_to_file = write_header_with_tokenizer
    converter["main"]()


if __name__ == "__main__":
    main()
