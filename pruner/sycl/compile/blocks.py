"""Splits preprocessed C++ into its outermost code blocks, and links them by name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

_BRACE_OR_LITERAL = re.compile(rb"""[{}]|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.[0-9a-f]*)'""")
_FUNCTION_SUFFIX = re.compile(rb"(?:\s|const|noexcept|override|final|&)*+(?:->.*)?", re.S)
_SCOPE = re.compile(rb'.*\b(?:(?:struct|class|union)\b\s*(\w*)|namespace\b|extern\s*"C)', re.S)
_DECLARATOR = re.compile(rb"\b(\w++)\s*+\(")
_UNQUALIFIED_DECLARATOR = re.compile(rb"\b(?<!::)(\w++)\s*+\((?![^()]*\)\s*+[,>)])")
_VARIABLE = re.compile(rb"\b(\w++)\s*+=")
_ALIAS = re.compile(rb"\busing (\w++) *+=([^;]*+)|\btypedef ([^;{]*\W)(\w++) *+;")
_KEYWORDS = frozenset(b"__attribute__ alignas decltype noexcept operator requires sizeof".split())
# A name that is called, specialized, or used as the type of a variable.
_REFERENCE = re.compile(rb"\b(?:(?<![\w>] )|(?!\w++\{))([A-Za-z_]\w*+)(?=\s*+[(<{]| \w)")


class Block(NamedTuple):
    """A function body, an initializer or an enumerator list at namespace or class scope."""

    head: bytes
    """The declaration before the opening brace."""
    start: int
    end: int
    class_name: bytes
    is_function: bool

    def get_names(self) -> set[bytes]:
        """Return the names through which other code can reach this block."""
        names = set(_DECLARATOR.findall(self.head)) - _KEYWORDS
        if not self.is_function:
            names.update(_VARIABLE.findall(self.head)[-1:])
        if self.class_name and (not names or b"operator" in self.head):
            return {self.class_name}
        return names

    def get_free_template_name(self) -> bytes:
        """Return the name of a function template at namespace scope, or an empty string."""
        if self.class_name or not self.is_function or b"template" not in self.head:
            return b""
        names = (match[1] for match in _UNQUALIFIED_DECLARATOR.finditer(self.head))
        return next((name for name in names if name not in _KEYWORDS), b"")


def find_blocks(text: bytes) -> Iterator[Block]:
    """Yield the blocks of `text` in order. Namespaces and classes are entered, and not yielded."""
    class_names = [b""]
    head, is_function = b"", False
    depth = start = previous_end = 0
    for match in _BRACE_OR_LITERAL.finditer(text):
        if match[0] == b"{":
            if not depth:
                start = match.start()
                head = text[previous_end:start].rpartition(b";")[2]
                _, parenthesis, suffix = head.rpartition(b")")
                is_function = bool(parenthesis and _FUNCTION_SUFFIX.fullmatch(suffix))
                if not is_function and (scope := _SCOPE.match(head)):
                    class_names.append(scope[1] or b"")
                    previous_end = match.end()
                    continue
            depth += 1
        elif match[0] == b"}":
            previous_end = match.end()
            if depth == 1:
                yield Block(head, start, previous_end, class_names[-1], is_function)
            if depth:
                depth -= 1
            elif len(class_names) > 1:
                class_names.pop()


class CallGraph:
    """Finds out by name whether code calls, directly or not, a block that matches `target`."""

    def __init__(self, text: bytes, target: re.Pattern[bytes]) -> None:
        self._target = target
        self._bodies_by_name: defaultdict[bytes, list[bytes]] = defaultdict(list)
        self._free_templates_by_name: defaultdict[bytes, list[bytes]] = defaultdict(list)
        self._results_by_name: dict[bytes, bool] = {}
        for block in find_blocks(text):
            body = text[block.start : block.end]
            for name in block.get_names():
                self._bodies_by_name[name].append(body)
            if name := block.get_free_template_name():
                self._free_templates_by_name[name].append(body)
        for match in _ALIAS.finditer(text):
            name, aliased_type = match[1] or match[4], match[2] or match[3]
            self._bodies_by_name[name].append(aliased_type + b"()")

    def can_reach_target(self, code: bytes) -> bool:
        names = dict.fromkeys(_REFERENCE.findall(code))
        return bool(self._target.search(code)) or any(map(self._is_path_to_target, names))

    def _is_path_to_target(self, name: bytes) -> bool:
        """Return True if one free function template `name`, or every definition, reaches `target`.

        Without types, one member function is not enough: some `size` or `max` always reaches it.
        """
        if name not in self._results_by_name:
            self._results_by_name[name] = False
            bodies = self._bodies_by_name.get(name, [])
            leaves = [body for body in bodies if name not in _REFERENCE.findall(body)] or bodies
            self._results_by_name[name] = any(
                map(self.can_reach_target, self._free_templates_by_name.get(name, []))
            ) or (bool(leaves) and all(map(self.can_reach_target, leaves)))
        return self._results_by_name[name]
