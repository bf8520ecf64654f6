"""Prints the timeline of one link, with a lane for each job slot."""

import shutil

from pruner.cli.render import text
from pruner.engine import trace
from pruner.engine.trace_analysis import TracedAction, TracedLink
from pruner.toolchain import tools

_MAX_LANE_COUNT = 16
_LABEL_WIDTH = len("  slot 16  ")
_LEGEND = {
    "m": "merge",
    "s": "split",
    "t": "translate to SPIR-V",
    "#": "generate code",
    "e": "embed",
    "h": "host link or compile",
}


def print_timeline(link: TracedLink) -> None:
    """Print the lanes of `link`. Each column shows the action that occupies most of its interval.

    Code generation alternates between two marks, to distinguish one long action from many short
    ones.
    """
    width = max(min(shutil.get_terminal_size().columns, 120) - _LABEL_WIDTH - 1, 20)
    end = max(link.seconds, *(action.start + action.seconds for action in link.actions), 1e-6)
    codegen_marks = "█▒" if text.can_encode("▒") else "#="
    lanes: dict[int, list[TracedAction]] = {}
    for action in sorted(link.actions, key=lambda action: (action.lane, action.start)):
        lanes.setdefault(action.lane, []).append(action)
    for number, actions in enumerate(list(lanes.values())[:_MAX_LANE_COUNT], 1):
        text.print_line(
            f"  slot {number:<2}  {_draw_lane(actions, end / width, width, codegen_marks)}"
        )
    if len(lanes) > _MAX_LANE_COUNT:
        text.print_line(f"  and {len(lanes) - _MAX_LANE_COUNT:,} more slots")
    text.print_line(f"{' ' * _LABEL_WIDTH}0{f'{end:,.1f} s':>{width - 1}}")
    used_marks = set(map(_choose_mark, link.actions))
    legend = (
        f"{mark.replace('#', codegen_marks)} {description}"
        for mark, description in _LEGEND.items()
        if mark in used_marks
    )
    text.print_line(f"  {', '.join(legend)}")


def _draw_lane(
    actions: list[TracedAction], seconds_per_column: float, width: int, codegen_marks: str
) -> str:
    utilization, max_fractions, marks = [0.0] * width, [0.0] * width, ["."] * width
    for number, action in enumerate(actions):
        start, end = (
            action.start / seconds_per_column,
            (action.start + action.seconds) / seconds_per_column,
        )
        for column in range(int(start), min(int(end) + 1, width)):
            fraction = min(end, column + 1) - max(start, column)
            utilization[column] += fraction
            if fraction > max_fractions[column]:
                max_fractions[column] = fraction
                marks[column] = _choose_mark(action).replace("#", codegen_marks[number % 2])
    return "".join(
        mark if fraction > 0.3 else "." for mark, fraction in zip(marks, utilization, strict=True)
    )


def _choose_mark(action: TracedAction) -> str:
    if action.is_back_end:
        return "t" if action.tool == "llvm-spirv" else "#"
    if action.tool in (tools.LLVM_LINK, tools.SPIRV_TO_IR_WRAPPER, "llvm-nm"):
        return "m"
    if action.tool == tools.OCLOC:
        return "#"
    if action.tool == tools.SYCL_POST_LINK:
        return "s"
    return "e" if action.unit == trace.WRAPPER_OBJECT_UNIT else "h"
