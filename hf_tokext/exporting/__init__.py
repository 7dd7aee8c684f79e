"""Writes GGUF files for llama.cpp. Every module here except export.py needs the gguf package."""
