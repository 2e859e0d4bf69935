"""A caller's values as the wire takes them. They are often NumPy's, and a Struct does not check what it is made of."""

from typing import Any

import msgspec

from segcast.errors import InputError


def checked(value: object, kind: Any, what: str) -> Any:
    """A copy in Python's own types, within the bounds of its kind."""
    try:
        return msgspec.convert(msgspec.to_builtins(value, enc_hook=lambda array: array.tolist()), kind)
    except (msgspec.ValidationError, AttributeError) as error:
        raise InputError(f"{what} cannot be used: {str(error).replace('$.', '')}") from None
