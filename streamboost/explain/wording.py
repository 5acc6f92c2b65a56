"""How users' text is put, alike on a terminal and in a page."""

SINGULARS = {"are": "is", "were": "was", "match": "matches", "repeat": "repeats", "their": "its", "copies": "copy"}


def counted(count: int, words: str) -> str:
    """`words` begin with a plural: 2 records were lost, but 1 record was lost."""
    if count == 1:
        noun, *rest = words.split(" ")
        words = " ".join([SINGULARS.get(noun, noun.removesuffix("s")), *(SINGULARS.get(each, each) for each in rest)])
    return f"{count:,} {words}"


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that a field's name or value cannot drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
