"""The kinds of box in a training set. Naming them needs no torch."""

from enum import IntEnum


class Source(IntEnum):
    """Where a target box came from. The first three are objects, in the order in which they win Eq. 6."""

    LABEL = 0  # a person's: a base label, a shot or an accepted box
    ONLINE = 1  # the teacher's
    OFFLINE = 2  # from mined.json
    DOUBTFUL = 3  # perhaps an object, so neither that nor background
    REJECTED = 4  # like a doubtful one, and the teacher may not bring it back
    CROWD = 5  # nothing inside it is background
    WEAK = 6  # a candidate far under its threshold: background, unless the teacher is sure of it
    PADDING = 7
