"""Text from logs and users, made safe to show."""


def printable(text: str, *, keep_newlines: bool = False) -> str:
    """Escape control characters, so that a name from a file cannot send commands to the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_newlines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )
