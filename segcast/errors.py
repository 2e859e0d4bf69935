"""The one error that users are meant to see, and what no message may hold."""

import re


class InputError(ValueError):
    """Something that the user gave cannot be used. The message is one line, and names the cause."""


class Stopped(BaseException):
    """A signal has ended work that was not finished."""

    def __init__(self, signal_number: int) -> None:
        super().__init__("it was stopped before the end")
        self.status = 128 + signal_number


def without_secrets(url: str) -> str:
    """A URL's scheme, host and port. Cameras take passwords before the host, and also in the path or the query."""
    scheme, _, rest = url.partition("://")
    authority, *after = re.split(r"[/?#]", rest, maxsplit=1)
    unclear = "@" in "".join(after)  # A password with a slash in it, or one in the query with an at sign.
    return f"{scheme}://{'...' if unclear else authority.rpartition('@')[2]}"
