"""Relocatable CUDA code, and PTX in the form that a fatbin stores."""

import pytest

from fixtures.toolchains import get_install_prefix
from pruner import api
from pruner.formats.device import ptx

PTX_HEADER = ".version 7.0\n.target sm_80\n.address_size 64\n"
STORES = "".join(f"\tst.volatile.shared.u32 [tile+{4 * n}], {n};\n" for n in range(200))
BYTES = ".b8 1\n" * 2000
KERNELS = f"""{PTX_HEADER}
.visible .entry big()
{{
\t.shared .align 4 .b8 tile[4096];
\t{{ // a call
\t.reg .b32 temporary;
\t}}
{STORES}\tret;
}}
.global .align 1 .b8 table[2][2] = {{{{1, 2}}, {{3, 4}}}};
.visible .entry tiny()
{{
\tret;
}}
\t.section .debug_str
\t{{
{BYTES}\t}}
"""


@pytest.mark.parametrize(
    ("declaration", "body"),
    [
        ("", ".shared .align 4 .b8 array[16384]; st.volatile.shared.u32 [array], 1;"),
        (".visible .global .align 4 .b8 array[262144];", "st.global.u32 [array], 1;"),
    ],
    ids=["shared", "global"],
)
def test_relocatable_cubin_with_nobits_sections_is_read(build_directory, declaration, body):
    (build_directory / "k.ptx").write_text(
        f"{PTX_HEADER}{declaration}\n.visible .entry k() {{\n{body}\nret;\n}}\n"
    )
    build_directory.run(
        get_install_prefix("gpu") / "bin/ptxas", "-c", "-arch=sm_80", "k.ptx", "-o", "k.cubin"
    )
    (code,) = api.scan([build_directory / "k.cubin"]).units[0].codes
    assert (code.target, code.kernels) == ("nvptx64-sm_80", (api.Kernel("k"),))


def test_ptx_kernel_weights_ignore_whitespace(tmp_path):
    weights = set()
    for text in (KERNELS, KERNELS.replace("\t", ""), KERNELS.replace("\n", "\r\n")):
        (tmp_path / "k.ptx").write_bytes(text.encode())
        weights.add(api.scan([tmp_path], measure=True).units[0].codes[0].kernel_weights)
    ((big, tiny),) = weights
    assert big > len(STORES) - 200 and tiny == len("()\n{\nret;\n}")


def test_ptx_definitions_are_parsed():
    bodies = ptx.parse_definitions(KERNELS)
    assert list(bodies) == ["big", "table", "tiny"]
    assert bodies["big"].endswith("ret;\n}") and bodies["table"] == "[2][2] = {{1, 2}, {3, 4}};"
