"""Asking a busy server again, and naming the cause when a request fails for good."""

import re
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from dynexplore.errors import FetchError

BUSY = (429, 500, 502, 503, 504)  # The statuses after which a request is tried again.
TRIES = 3
LONGEST_WAIT = 300  # In seconds. The hub counts requests over five minutes.


class RefusedError(FetchError):
    """The host answered, and said no."""


def answer_in(error: BaseException) -> tuple[int, int]:
    """The HTTP status behind an error, and the seconds that the server asked to wait. Each is 0 if unknown."""
    for cause in (error, error.__cause__):
        answer = getattr(cause, "response", cause)
        if status := getattr(answer, "status_code", None) or getattr(answer, "status", None):
            headers = getattr(answer, "headers", None) or {}
            wait = re.search(
                r"^\d+$|(?<=\bt=)\d+", headers.get("Retry-After") or headers.get("RateLimit", "")
            )
            return status, int(wait[0]) if wait else 0
    return 0, 0


def with_retries(doing: str, action: Callable[[], Any]) -> Any:
    """The action's result, or a FetchError. That leaves out the library's own words, which can hold a secret."""
    for tried in range(1, TRIES + 1):
        try:
            return action()
        except Exception as error:
            cause, is_absent = type(error).__name__, isinstance(error, FileNotFoundError)
            is_refused = isinstance(error, PermissionError) or "Credential" in cause or "Gated" in cause
            status, asked = answer_in(error)
        if status not in BUSY:
            break
        if tried == TRIES or asked > LONGEST_WAIT:
            later = f"in {asked:,} s" if asked else "later"
            raise FetchError(
                f"{doing} failed with {status} {HTTPStatus(status).phrase}. "
                f"Try again {later}. What has been fetched is kept."
            )
        time.sleep(asked or tried / 2)
    said = f"{doing} failed with {cause}."
    if is_refused or is_absent:
        raise RefusedError(
            f"{said} Check the name and your credentials. A public bucket needs storage_options={{'anon': True}}."
        )
    raise FetchError(f"{said} Check the connection, and try again. What has been fetched is kept.")
