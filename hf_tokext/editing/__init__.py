"""`edit`: changes to control tokens, markers, roles and the chat template."""
