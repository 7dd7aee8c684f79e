"""GGUF files for llama.cpp. Only `export` can be imported without the gguf package."""
