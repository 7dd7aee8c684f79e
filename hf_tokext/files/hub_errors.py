"""What went wrong with the Hub, in one sentence, and whether to try again."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..errors import TokextError

T = TypeVar("T")

#: Seconds before each further try.
WAITS = (1.0, 2.0, 4.0)
LOGIN = "run `hf auth login` or set HF_TOKEN"


def status_of(error: BaseException) -> int | None:
    if isinstance(error, json.JSONDecodeError):
        # The client parses some answers before it looks at their status, and an error page is no JSON.
        return 502
    return getattr(getattr(error, "response", None), "status_code", None)


def is_network_fault(error: BaseException) -> bool:
    # By name, since huggingface-hub has been built on requests, httpx and httpx2 in turn.
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(
        names & {"TransportError", "ConnectionError", "Timeout", "TimeoutError", "ChunkedEncodingError"}
    )


def is_transient(error: BaseException) -> bool:
    return is_network_fault(error) or status_of(error) in (408, 429, 500, 502, 503, 504)


def failed_request(error: BaseException) -> BaseException:
    """The HTTP or network error among the causes of `error`, or else `error` itself.

    The libraries wrap a failed upload in a RuntimeError, and report a failed download as a missing file.
    """
    inner: BaseException | None = error
    while inner is not None and not (status_of(inner) or is_network_fault(inner)):
        inner = inner.__cause__ or inner.__context__
    return inner or error


def retried(call: Callable[[], T], when: Callable[[Exception], bool] = is_transient) -> T:
    for wait in WAITS:
        try:
            return call()
        except Exception as error:
            if not when(error):
                raise
        time.sleep(wait)
    return call()


def explain(error: BaseException, repo: str, *, writing: bool = True) -> str | None:
    """The cause and the cure of an error from the Hub, or None for any other error."""
    from huggingface_hub import constants
    from huggingface_hub.errors import OfflineModeIsEnabled

    error = failed_request(error)
    status = status_of(error)
    if isinstance(error, OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set. Unset it to reach the Hub."
    if status == 401:
        return f"the Hub did not accept your token (401). It may have expired: {LOGIN}."
    if status == 403 and writing:
        return f"your token may not write there (403). Use one with write access to {repo.split('/')[0]}."
    if status == 412:
        return "someone else committed to it meanwhile (412). Look at their change, then push again."
    if status == 429:
        return "the Hub is limiting your requests (429). Wait a few minutes and try again."
    if status and status >= 500:
        return f"the Hub is unavailable ({status}). Try again in a few minutes."
    if status:
        said = " ".join(str(getattr(error, "server_message", None) or "no reason given").split())
        return f"the Hub refused ({status}): {said.rstrip('.')}."
    if is_network_fault(error):
        return f"cannot connect to {constants.ENDPOINT}. Check your network, proxy and HF_ENDPOINT."
    return None


@contextmanager
def explained(repo: str, outcome: str) -> Iterator[None]:
    """`outcome` tells the user what state the repo is in."""
    try:
        yield
    except Exception as error:
        if (sentence := explain(error, repo)) is None:
            raise
        raise TokextError(f"{repo}: {sentence} {outcome}") from None
