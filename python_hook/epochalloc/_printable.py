"""Figures and other people's text, as they are shown."""


def printable(text: str) -> str:
    """Escapes control characters, so that text from elsewhere cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def size(amount: float) -> str:
    unit = "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if abs(amount) < 1024:
            break
        amount, unit = amount / 1024, larger
    # In GiB, one decimal would hide the growth of 100 MiB.
    decimals = {"B": 0, "KiB": 1, "MiB": 1}.get(unit, 3)
    return f"{amount:.{decimals}f} {unit}"
