"""Spells out the control and invisible characters in users' text, so that a terminal only shows them."""


def printable(text: str) -> str:
    """All on one line."""
    return text if text.isprintable() else "".join(map(_spelled, text))


def printable_lines(text: str) -> str:
    """Keeps line breaks and tabs."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


def _spelled(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]
