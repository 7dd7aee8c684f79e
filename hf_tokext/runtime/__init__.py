"""The flat files that are copied into folders. They import nothing else of ours and run on Python 3.9."""
