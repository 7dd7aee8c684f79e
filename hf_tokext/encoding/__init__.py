"""`encode`: tokenizes whole corpora with the fastest library that gives the exact ids."""
