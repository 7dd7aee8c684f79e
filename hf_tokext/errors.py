"""The one exception that bad input raises."""


class TokextError(Exception):
    """A fault that the user can mend. Its message is one line: the place, the cause and the cure."""
