"""The kinds of model and their files. Nothing here knows a folder or an algorithm."""
