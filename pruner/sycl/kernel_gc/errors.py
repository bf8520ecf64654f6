"""The errors of a lean link. A message is the reason for which every kernel is kept."""


class LivenessUnknownError(Exception):
    """The analysis cannot prove that any kernel is dead."""


class LivenessMismatchError(Exception):
    """The link used a wrong analysis, and must be repeated. If only lld's prediction was wrong,
    the message is empty, and the next attempt may still drop kernels."""
