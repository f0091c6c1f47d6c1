"""Cut a document into sentences."""

import itertools
import re
from collections.abc import Iterator

_STOP = re.compile(r"""[.!?…]+["'”’»)\]]* |[。！？]+[」』”]*""")
# A full stop that belongs to the word before it: a title, an initial, or the last of "U.S." or "e.g.".
_ABBREVIATION = re.compile(
    r"(?<![\w'’&-])(?:(?i:mr|mrs|ms|dr|prof|st|mt|sen|rep|gov|gen|lt|col|sgt|capt|rev|vs|cf|fig|approx)"
    r"|[A-Z]|[a-z]\.[a-z])$"
)
_BEFORE_NUMBER = re.compile(r"\b(?i:no|vol|pp?|jan|feb|mar|apr|aug|sept?|oct|nov|dec)$")


def sentences(document: str) -> Iterator[tuple[int, str]]:
    """Each sentence, with the line on which its paragraph starts. Blank lines separate paragraphs."""
    numbered = enumerate(document.split("\n"), 1)
    for blank, group in itertools.groupby(numbered, key=lambda line: not line[1].strip()):
        if not blank:
            numbers, lines = zip(*group, strict=True)
            for sentence in _split(" ".join(" ".join(lines).split())):
                yield numbers[0], sentence


def _split(paragraph: str) -> Iterator[str]:
    cased = not paragraph.islower()
    start = 0
    for stop in _STOP.finditer(paragraph):
        following = paragraph[stop.end() : stop.end() + 1]
        before = (paragraph, max(0, stop.start() - 8), stop.start())
        abbreviated = stop[0] == ". " and (
            _ABBREVIATION.search(*before) or (following.isdigit() and _BEFORE_NUMBER.search(*before))
        )
        if following and not abbreviated and not (cased and following.islower()):
            yield paragraph[start : stop.end()]
            start = stop.end()
    yield paragraph[start:]
