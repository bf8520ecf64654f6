"""Classifies the arguments of device linkers."""

import pytest

from pruner.errors import UncacheableError
from pruner.toolchain.linker_allowlist import classify_arguments


@pytest.mark.parametrize(
    ("line", "kind", "value"),
    [
        *((line, "linker script", "a.ld") for line in ("-T a.ld", "-Ta.ld", "--script=a.ld")),
        *((line, "library", "k") for line in ("-lk", "-l k", "--library=k")),
        ("--plugin-opt=sample-profile=a.prof", "data file", "a.prof"),
        ("--dynamic-list a.txt", "data file", "a.txt"),
        *((line, "verbatim", "") for line in ("-znow", "-z now", "-u_start", "-Ttext=0x100")),
        ("-mllvm -amdgpu-lower-module-lds-strategy=table", "verbatim", ""),
        ("-plugin-opt=-amdgpu-early-inline-all=true", "verbatim", ""),
    ],
)
def test_listed_argument_is_classified(line, kind, value):
    (argument,) = classify_arguments("ld.lld", line.split())
    assert (argument.kind, argument.value) == (kind, value)


@pytest.mark.parametrize(
    "line",
    [
        *("-Map=map", "--o a.img", "-o=a.img", "-o", "-", "-mllvm", "-flavor link", "-e=f"),
        *("-mllvm -inline-threshold=/a", "-mllvm @options", "-plugin-opt=save-temps"),
        *("-mllvm -cgscc-inline-replay=1", "-mllvm -misched-dump-schedule-trace"),
    ],
)
def test_unlisted_argument_is_rejected(line):
    with pytest.raises(UncacheableError, match="not on the allowlist"):
        list(classify_arguments("ld.lld", line.split()))
