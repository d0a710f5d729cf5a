"""Keeps text from files and users from acting on a terminal or a log."""


def printable(text: str) -> str:
    """Return `text` on one line, with control, direction and surrogate characters escaped."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )
