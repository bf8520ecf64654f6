"""Parses the functions and variables of PTX, NVIDIA's assembly text."""

import re

# `.entry` starts a kernel. Neither pattern matches an `.extern` declaration.
FUNCTION_PATTERN = (
    r"^[ \t]*+(?:\.(?:visible|weak)\s++)?\.(entry|func)\s++(?:\([^()]*+\)\s*+)?([\w$%]++)"
)
VARIABLE_PATTERN = (
    r"^(?:\.(?:visible|weak|common) ++)?\.(?:global|const|shared)"
    r"(?: ++\.\w++(?: \d++)?)++ ([\w$%]+)"
)


def parse_definitions(text: str) -> dict[str, str]:
    """Return the text after each function and variable name, without comments or indentation.

    nvcc strips the indentation in a fatbin, so indentation cannot mark the end of a function.
    Functions do not nest, so each ends at its last brace before the next function.
    """
    variable_line = re.compile(rf"{VARIABLE_PATTERN}(.*)", re.M)
    # A brace that closes an initializer is followed by a comma or a semicolon.
    up_to_last_brace = re.compile(r".*\}(?![ }]{0,64}+\s*+[;,])", re.S)
    text = "\n".join(filter(None, map(str.strip, re.sub(r"//.*", "", text).split("\n"))))
    headers = list(re.finditer(rf"{FUNCTION_PATTERN}|^\.section\b", text, re.M))
    ends = [*(header.start() for header in headers), len(text)]
    bodies = dict(variable_line.findall(text, 0, ends[0]))
    for header, end in zip(headers, ends[1:], strict=True):
        body = up_to_last_brace.match(text, header.end(), end)
        if name := header[2]:
            bodies[name] = body[0] if body else bodies.get(name, "")
        bodies.update(variable_line.findall(text, (body or header).end(), end))
    return bodies
