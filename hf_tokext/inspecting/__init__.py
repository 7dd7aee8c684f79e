"""`check`, `diff`, `show` and `vocab`, which look at tokenizers and change nothing."""
