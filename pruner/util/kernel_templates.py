"""Reduce a kernel name to its template name, unwrapping SYCL and Kokkos wrapper templates."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from pruner.util.text_format import demangle_symbol

_WRAPPER = re.compile(
    r"(cl::)?sycl::(\w+::)*(__pf_kernel_wrapper|RoundedRangeKernel\w*|(Main|Aux|InitMem)Krn"
    r"|NDRangeReduction|reduction_parallel_for|reduAux\w+|reduSave\w+)\b"
    r"|Kokkos::(\w+::)*Impl::(\w+::)*(Parallel(For|Reduce|Scan)\w*|FunctorWrapper\w*"
    r"|SYCLFunctionWrapper|CombinedFunctorReducer|CombinedReductionFunctorWrapper)\b"
)
_RANGE_ROUNDING_WRAPPER = re.compile(
    r"(?:cl::)?sycl::(?:\w+::)*"
    r"(?:__pf_kernel_wrapper<|RoundedRangeKernel\w*<[^,<]*(?:<[^<>]*>)?, \d, )(.*?) ?>"
)
# The other arguments of a wrapper: numbers, and types such as `sycl::item` or a policy.
_LIBRARY_TYPE = re.compile(
    r"(?!.*\blambda)((cl::)?sycl::|std::|Kokkos::(\w+Policy|\w*::SYCL$|SYCL$))"
)
_NON_CLASS_ARGUMENT = re.compile(
    r"([-\d].*|true|false|void|bool|char|short|int|long|float|double|unsigned|.*[*&]|)"
)
_BRACKET_OPERATOR = re.compile(r"\boperator(<=>|<<=?|>>=?|<=|>=|->|[<>](?=[ (])|\(\))|->")
_BRACKET = re.compile(r"([<>(),])")
_IGNORED_SYNTAX = re.compile(r"::operator(?=::| |$)| (const|volatile|&&?)(?=::| |$)|'|\[abi:\w+]")
_LENGTH_PREFIX = re.compile(r"[NZKL]*(\d{1,4})")
_MAX_WRAPPER_DEPTH = 8


@lru_cache(maxsize=1 << 16)
def get_template_name(symbol: str) -> str:
    name = demangle_symbol(symbol)
    if name == symbol:
        return _parse_leading_identifiers(symbol)
    return get_type_template_name(normalize_brackets(name)) or name


def get_unwrapped_name(symbol: str) -> str:
    """Return the demangled `symbol`, or for a range-rounding wrapper the name of its kernel."""
    name = demangle_symbol(symbol)
    return match[1] if (match := _RANGE_ROUNDING_WRAPPER.fullmatch(name)) else name


def normalize_brackets(name: str) -> str:
    """Rewrite the parts of the demangled `name` whose brackets do not delimit arguments."""
    name = name.replace("(anonymous namespace)", "{anonymous}")
    return _BRACKET_OPERATOR.sub("operator", name)


def get_type_template_name(name: str, depth: int = 0) -> str:
    qualified_name, arguments, *_ = parse_demangled_name(name)
    if depth < _MAX_WRAPPER_DEPTH and _WRAPPER.match(qualified_name):
        for inner in (get_type_template_name(argument, depth + 1) for argument in arguments):
            if is_user_defined_class(inner):
                return inner
    return qualified_name


def is_user_defined_class(template_name: str) -> bool:
    """Return True if `template_name` is a class outside std, SYCL and Kokkos's policies."""
    return not _NON_CLASS_ARGUMENT.fullmatch(template_name) and not _LIBRARY_TYPE.match(
        template_name
    )


class DemangledName(NamedTuple):
    """The parts of a demangled name."""

    qualified_name: str
    """The name without bracketed text and without a return type."""
    template_arguments: list[str]
    """The template arguments of all its components."""
    parameters: str | None
    """The parameters of the first function in it, if there is one."""
    is_local: bool
    """True if the named entity is defined inside that function."""


def parse_demangled_name(name: str) -> DemangledName:
    top_level_text = []
    arguments: list[str] = []
    parameters = None
    is_local = False
    angle_depth = parenthesis_depth = start = position = 0
    for text, delimiter in _tokenize_name(name):
        if not angle_depth and not parenthesis_depth:
            top_level_text.append(text)
            is_local |= parameters is not None and "::" in text
            # The text before a space is a return type.
            if " " in text.replace(" const", ""):
                arguments.clear()
                parameters, is_local = None, False
        position += len(text) + 1
        if delimiter == "(":
            parenthesis_depth += 1
            if parenthesis_depth == 1 and not angle_depth:
                start = position
        elif delimiter == ")":
            parenthesis_depth -= 1
            if not parenthesis_depth and not angle_depth and parameters is None:
                parameters = name[start : position - 1]
        elif not parenthesis_depth:
            # Within parentheses, these may be comparisons.
            if angle_depth == 1 and delimiter != "<":
                arguments.append(name[start : position - 1].strip())
            angle_depth += (delimiter == "<") - (delimiter == ">")
            if angle_depth == 1 and delimiter != ">":
                start = position
    qualified_name = _IGNORED_SYNTAX.sub("", "".join(top_level_text)).strip().rpartition(" ")[2]
    return DemangledName(qualified_name.replace("::_V1::", "::"), arguments, parameters, is_local)


def _tokenize_name(name: str) -> Iterator[tuple[str, str]]:
    """Return pairs of a text and the bracket or comma that follows it."""
    parts = _BRACKET.split(name)
    return zip(parts[0::2], [*parts[1::2], ""], strict=True)


def _parse_leading_identifiers(symbol: str) -> str:
    """Return the leading identifiers of a `symbol` that is too long to demangle."""
    parts, offset = [], len("_ZTS" if symbol.startswith("_ZTS") else "_Z")
    while symbol.startswith("_Z") and (match := _LENGTH_PREFIX.match(symbol, offset)):
        offset = match.end() + int(match[1])
        parts.append(symbol[match.end() : offset])
    return "::".join(parts) or symbol
