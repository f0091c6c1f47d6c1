"""The partial-reward paper's preparation of the BBC news corpus (its section 5.2.1)."""

from collections.abc import Iterator

TOPICS = ("business", "tech")
LENGTH = 20


def passages(article: str) -> Iterator[tuple[int, str]]:
    """Runs of 20 words that start with a sentence, each with the line on which it starts.

    The title is dropped. A short sentence is filled from the following ones, which are then used up.
    """
    words: list[str] = []
    for number, line in enumerate(article.lower().split("\n")[1:], 2):
        for word in line.replace(".", " . ").replace(",", " ,").split():
            if not words:
                first = number
            words.append(word)
            if word == "." and len(words) >= LENGTH:
                yield first, " ".join(words[:LENGTH])
                words = []
    if len(words) >= LENGTH:
        yield first, " ".join(words[:LENGTH])
