"""Reads the log to which mock tools append 1 when they start and -1 when they exit."""

from itertools import accumulate


def read_max_concurrency(log_path):
    return max(accumulate(map(int, log_path.read_text().split())))
