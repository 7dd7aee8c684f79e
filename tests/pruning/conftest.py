from tests.extending.conftest import base, english, mixed  # noqa: F401
