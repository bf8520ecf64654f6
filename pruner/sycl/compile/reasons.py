"""The reasons why a compile takes a slow path. `stats` counts them, and traces record them."""

from typing import Literal

from pruner.errors import FallbackReason

type Reason = (
    FallbackReason
    | Literal[
        # The command runs as stock, as it does for a FallbackReason.
        "compiler-crash",
        "multiple-sources",
        # The host pass waits for the device passes.
        "first-compile",
        "no-idle-processor",
        "speculation-miss",
        # `fast_compile` has no effect.
        "no-private-cache",
        "slow-option",
        "self-test-failed",
        # The device passes run.
        "kernel",
        "device-declaration",
        "device-only-code",
        "compile-error",
        # A pass runs without a precompiled header.
        "no-prefix",
        "prefix-not-shared",
        "prefix-mismatch",
        "pch-being-built",
        "pch-rejected",
        "pch-diagnostics",
        "cache-too-small",
        "integration-header",
        "inline-assembly",
    ]
)

_DESCRIPTIONS = {
    "compiler-crash": "a pass crashed",
    "multiple-sources": "the command has more than one source",
    "first-compile": "the cache has no previous compile of this object",
    "no-idle-processor": "no processor, memory or jobserver token is free",
    "speculation-miss": "the integration header, the footer or the PCH changed",
    "no-private-cache": "the cache is off, or other users can write to it",
    "slow-option": "an option rules out fast_compile",
    "self-test-failed": "the toolchain failed the self-test",
    "kernel": "the source submits a kernel, or did last time",
    "device-declaration": "the source declares a device function or variable",
    "device-only-code": "the host and device passes see different code",
    "compile-error": "a pass failed",
    "no-prefix": "the source does not start with enough precompilable headers",
    "prefix-not-shared": "too few compiles have started with these headers",
    "prefix-mismatch": "the PCH would change the tokens of the source",
    "pch-being-built": "another compile is building a PCH",
    "pch-rejected": "the headers cannot be precompiled, or their PCH failed its test",
    "pch-diagnostics": "the pass failed with the PCH, and succeeded without it",
    "cache-too-small": "the PCH would take more than a quarter of cache_size",
    "integration-header": "the integration header or footer cannot follow a PCH",
    "inline-assembly": "device code may have inline assembly",
}


def get_reason_description(reason: str) -> str:
    """Describe the slow path `reason`. The detail of a FallbackReason has its cause."""
    return _DESCRIPTIONS.get(reason, "the stock passes run")
