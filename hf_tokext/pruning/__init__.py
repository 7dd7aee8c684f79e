"""`prune`, which removes pieces and renumbers the rest."""
