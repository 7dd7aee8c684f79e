"""The corpora of ../shared that tests read. They are named, so that a new one there changes no test."""

CORPORA = ("ar", "chat", "en", "hi", "ja", "th", "tr", "zh", "zh-classical", "zh-law")


def held_out_files(shared):
    return [shared / "corpus" / name / "test.jsonl" for name in CORPORA]
