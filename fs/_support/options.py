"""Checks settings, which may arrive as text from a config file or the command line."""

from .errors import InvalidArgument


def non_negative(name: str, value: object) -> float:
    """Return `value` as a finite number, zero or more."""
    try:
        if isinstance(value, int | float | str) and not isinstance(value, bool):
            number = float(value)
            if 0 <= number < 1e9:
                return number
    except (ValueError, OverflowError):
        pass
    raise InvalidArgument(f"The option {name} must be a number from 0 to a billion.")


def optional_text(name: str, value: object) -> str | None:
    """Return `value` if it is text or None. The error never shows it, as it may be a secret."""
    if value is None or isinstance(value, str):
        return value
    raise InvalidArgument(f"The option {name} must be text, not {type(value).__name__}.")
