"""Verification accepts only the differences that two stock compiles also have."""

import subprocess

from fixtures.toolchains import get_tool_path
from pruner.sycl.compile.equivalence import differ_only_in_use_lists

MODULE = """
define i32 @scale(i32 %value) {{
  %sum = add i32 %value, {addend}
  %product = mul i32 %sum, %value
  ret i32 %product
  {directive}
}}
"""


def assemble_module(addend, directive=""):
    text = MODULE.format(addend=addend, directive=directive)
    return subprocess.check_output([get_tool_path("llvm-as")], input=text.encode())


def test_use_list_order_is_ignored_and_code_is_compared():
    original = assemble_module(1)
    reordered = assemble_module(1, "uselistorder i32 %value, { 1, 0 }")
    assert original != reordered and differ_only_in_use_lists(original, reordered)
    assert not differ_only_in_use_lists(original, assemble_module(2))
    assert not differ_only_in_use_lists(b"\x7fELF one", b"\x7fELF two")
