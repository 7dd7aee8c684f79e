"""The code that goes into folders. It runs on Python 3.9, and imports nothing else of ours."""
