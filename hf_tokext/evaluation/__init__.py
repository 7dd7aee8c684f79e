"""`evaluate`: the metrics and the report."""
