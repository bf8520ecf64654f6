"""Rules for images and payloads that can be removed without changing the program."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from pruner.audit.model import Code, CodeState
from pruner.audit.rules import hints
from pruner.audit.rules.rule import CheckContext, Rule, Violation
from pruner.util.text_format import format_count


def _check_images(state: CodeState, noun: str, context: CheckContext) -> Iterator[Violation]:
    """Yield a violation for each target of a linked file that has SYCL images in `state`."""
    for unit in (unit for unit in context.units if unit.type == "linked"):
        # nvcc adds an empty fatbin to every file that it links, so only SYCL images count.
        targets = (code.target for code in unit.codes if (code.kind, code.state) == ("sycl", state))
        for target, count in Counter(targets).items():
            violation = Violation(unit, target, f"{format_count(count, noun)} for {target}", count)
            if (state, count) == ("empty", 1):
                hint = hints.LINK_WITHOUT_FSYCL if unit.holding == "empty payloads" else ""
                violation = violation._replace(severity="warning", hint=hint)
            yield violation


EMPTY_IMAGE = Rule(
    id="empty-image",
    severity="error",
    summary="A linked file contains empty SYCL images",
    hint="Put pruner in front of each link that produced this file, including -fsycl-link steps, "
    "or compile and link with -fsycl-rdc. Remove any target that no source has code for.",
    check=partial(_check_images, "empty", "empty image"),
    has_target_subject=True,
    has_additive_amount=True,
)
UNUSED_LIBRARY_IMAGE = Rule(
    id="unused-library-image",
    severity="error",
    summary="Images of unreferenced library code",
    hint="Put pruner in front of each link that produced this file, or compile and link with "
    "-fsycl-rdc.",
    check=partial(_check_images, "unused", "unused library image"),
    has_target_subject=True,
    has_additive_amount=True,
)
REPEATED_LIBRARY_IMAGE = Rule(
    id="repeated-library-image",
    severity="error",
    summary="The same library image more than once",
    hint="Each separate device link adds a copy. Compile with -fsycl-rdc, and link all device code "
    "in one step with -fsycl-rdc.",
    check=partial(_check_images, "repeated", "repeated library image"),
    has_target_subject=True,
    has_additive_amount=True,
)


def _check_empty_payloads(context: CheckContext) -> Iterator[Violation]:
    for unit in (unit for unit in context.units if unit.type == "object"):
        used_targets = {code.target for code in unit.codes if code.state != "empty"}
        for code in unit.codes:
            if code.target not in used_targets:
                hint = _get_empty_payload_hint(code, has_other_code=bool(used_targets))
                yield Violation(unit, code.target, f"defines nothing for {code.target}", hint=hint)


def _get_empty_payload_hint(code: Code, has_other_code: bool) -> str:
    if has_other_code:
        return f"For this source, remove the target from {hints.format_target_options([code])}."
    if not (instruction := hints.COMPILE_FOR_HOST_ONLY.get(code.kind)):
        return "Exclude this code from the build."
    impact = " It only slows a link without pruner." if code.kind == "sycl" else ""
    return f"The source needs no device compile, so {instruction}.{impact}"


EMPTY_PAYLOAD = Rule(
    id="empty-payload",
    severity="warning",
    summary="An object was compiled for a device and defines nothing for it",
    hint="Compile it for the host only. Each finding gives the options for its offload model.",
    check=_check_empty_payloads,
    has_target_subject=True,
)
