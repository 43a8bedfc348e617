"""The error that minictl raises for input that it cannot use, and the wording of messages."""

from collections.abc import Iterable


class MinictlError(Exception):
    """Something that the user can cure. The message names the file, the record and the cure."""


def some(names: Iterable[object], most: int = 3) -> str:
    """The first few names, for a message: "a, b, c and 7 more"."""
    names = [str(name) for name in names]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """Text for a terminal: a control character in a file's name is shown, not obeyed."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
