"""Text from elsewhere stays text."""


def printable(text: str) -> str:
    """Escapes control characters, so that text from elsewhere cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
