"""Derive a short kernel name from the source function that defines the kernel's body.

A kernel's symbol names the outermost template that launched it. Each template takes the callable
of the next as an argument, so the user's function is the innermost one:

    lib::launch<lib::for_each<app::dot(int)::'lambda'>(...)::'lambda'>(...)::'lambda'  ->  app::dot
"""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from pruner.util.kernel_templates import (
    get_template_name,
    get_type_template_name,
    is_user_defined_class,
    normalize_brackets,
    parse_demangled_name,
)
from pruner.util.text_format import demangle_symbol

_OPENMP_KERNEL = re.compile(r"__omp_offloading_[\da-f]+_[\da-f]+_(.+)_l(\d+)(?:_\d+)?")
"""The groups are the function and the line. The numbers before them identify the source file."""
_CODE_ARGUMENT = re.compile(r"'lambda|\$_\d|\)(?: const)?::|(?:^|<|, )&\w")
_LAMBDA = re.compile(r"(?:^|::)(?:lambda\d*|\$_\d+)(?=::|$)")
_MAX_NESTING_DEPTH = 24
_MAX_UNABBREVIATED_LENGTH = 60
_MAX_LABEL_LENGTH = 120


@lru_cache(maxsize=1 << 16)
def get_source_function(symbol: str) -> str:
    """Return the function that contains the kernel `symbol`, else its class or its own name."""
    if openmp := _OPENMP_KERNEL.fullmatch(symbol):
        return _strip_lambdas(get_template_name(openmp[1]))
    name = demangle_symbol(symbol)
    if name == symbol:
        return get_template_name(symbol)
    name = normalize_brackets(name)
    innermost = _find_innermost_code(name, 0)[1] or name
    return _format_function_name(innermost) or get_template_name(symbol)


def format_kernel_label(symbol: str) -> str:
    """Return the demangled `symbol` if it is short, and otherwise its source function."""
    if openmp := _OPENMP_KERNEL.fullmatch(symbol):
        label = f"{get_source_function(symbol)} at line {openmp[2]}"
    else:
        name = demangle_symbol(symbol)
        is_short = len(name) <= _MAX_UNABBREVIATED_LENGTH and "'lambda" not in name
        label = name if is_short else get_source_function(symbol)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"...{label[-_MAX_LABEL_LENGTH:]}"


def format_kernel_list(symbols: Iterable[str], max_count: int = 3) -> str:
    """Format `symbols` for a message, as in `app::dot (4 kernels), Scale<2> and 7 more`."""
    counts = Counter(map(format_kernel_label, symbols))
    most_common = counts.most_common(max_count)
    labels = (
        label if count == 1 else f"{label} ({count:,} kernels)" for label, count in most_common
    )
    omitted_count = counts.total() - sum(count for _, count in most_common)
    return ", ".join(labels) + (f" and {omitted_count:,} more" if omitted_count else "")


def _find_innermost_code(name: str, depth: int) -> tuple[int, str]:
    """Find the most deeply nested lambda, local class or function address in `name`.

    Return its nesting depth and its name. In a tie, return the first.
    """
    if depth > _MAX_NESTING_DEPTH or not _CODE_ARGUMENT.search(name):
        return 0, ""
    parts = parse_demangled_name(name)
    candidates = (
        _find_innermost_code(argument, depth + 1) for argument in parts.template_arguments
    )
    nesting_depth, innermost = max(candidates, key=lambda candidate: candidate[0], default=(0, ""))
    if name.startswith("&") or _LAMBDA.search(parts.qualified_name) or parts.is_local:
        return nesting_depth + 1, innermost or name
    return nesting_depth, innermost


def _strip_lambdas(name: str) -> str:
    """Remove the lambda components of `name`, unless that leaves nothing."""
    return _LAMBDA.sub("", name).removeprefix("::") or name


def _format_function_name(name: str) -> str:
    """Return the function in `name`, with the functor that it appears to call, if any.

    A mangled name does not show which classes are callable, so the function's name is kept too.
    """
    qualified_name, arguments, parameters, is_local = parse_demangled_name(name.removeprefix("&"))
    unwrapped = get_type_template_name(name.removeprefix("&"))
    function = _strip_lambdas(unwrapped)
    if unwrapped != qualified_name or parameters is None:
        return function
    last_parameter = parameters.removesuffix(" const&").rstrip("&")
    for argument in arguments:
        is_passed_last = f", {last_parameter}".endswith(f", {argument}")
        is_whole_kernel = not is_local and len(arguments) == 1 and "<" in argument
        if is_passed_last or is_whole_kernel:
            functor = get_type_template_name(argument)
            # A library's data types are in its own namespace, and its users' functors are not.
            is_foreign = functor.partition("::")[0] != function.partition("::")[0]
            if is_user_defined_class(functor) and (is_whole_kernel or is_foreign):
                return f"{function}<{functor}>"
    return function
