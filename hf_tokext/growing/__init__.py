"""`grow` and `DynamicVocabulary`, which add pieces to a vocabulary as new text arrives."""
