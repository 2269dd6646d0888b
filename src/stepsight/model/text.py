"""Text from logs and users, made safe to show."""


def printable(text: str, *, keep_newlines: bool = False) -> str:
    """Spell out control characters, so that a name in a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or (keep_newlines and char == "\n") else char.encode("unicode_escape").decode()
        for char in text
    )
