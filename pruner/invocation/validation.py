"""Rejects the commands for which the driver does work that `-###` does not show."""

import os
from collections.abc import Sequence

from pruner.errors import FallbackError
from pruner.invocation import options

_UNSUPPORTED_VARIABLES = ("CCC_OVERRIDE_OPTIONS", "CC_PRINT_OPTIONS", "CC_PRINT_PROC_STAT")


def validate_driver_options(parsed: Sequence[options.Option]) -> None:
    """Raise FallbackError for an unsupported option in `parsed` or variable in the environment."""
    for option in parsed:
        if option.traits & (options.UNSUPPORTED | options.NO_LINK):
            raise FallbackError("unsupported-option", option.args[0])
        if option.value is None:
            raise FallbackError("driver-refused", f"{option.args[0]} has no value")
    for name in filter(os.environ.get, _UNSUPPORTED_VARIABLES):
        raise FallbackError("unsupported-option", name)
