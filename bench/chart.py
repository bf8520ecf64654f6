"""`python -m bench.chart` draws `docs/benchmarks.svg` from the table of suite `cold`."""

import math
import re
from html import escape
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs/benchmarks.md"
_LEFT_MARGIN, _DECADE_WIDTH, _ROW_HEIGHT = 190, 130, 28


def _compute_x(seconds: float) -> float:
    return _LEFT_MARGIN + _DECADE_WIDTH * math.log10(seconds * 10)


def main() -> None:
    section = PAGE.read_text().partition("## Many host objects")[2]
    table = section.partition("|---")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (.+?) \| ([\d.]+) \|", table.replace("`", ""), re.M)
    bottom = _ROW_HEIGHT * len(rows) + 12
    elements = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in (0.1, 1, 10, 100):
        elements.append(f'<path d="M{_compute_x(tick):.0f} 6V{bottom}" stroke="#ddd"/>')
        elements.append(f'<text x="{_compute_x(tick) - 10:.0f}" y="{bottom + 16}">{tick} s</text>')
    for index, (label, seconds) in enumerate(rows):
        top, end = 12 + _ROW_HEIGHT * index, _compute_x(float(seconds))
        color = "#1a7f37" if "pruner" in label else "#8c959f"
        elements.append(
            f'<path d="M{_LEFT_MARGIN} {top}H{end:.0f}v18H{_LEFT_MARGIN}z" fill="{color}"/>'
        )
        elements.append(f'<text x="8" y="{top + 14}">{escape(label)}</text>')
        elements.append(f'<text x="{end + 6:.0f}" y="{top + 14}">{seconds} s</text>')
    attributes = f'width="660" height="{bottom + 26}" font-family="sans-serif" font-size="13"'
    start_tag = f'<svg xmlns="http://www.w3.org/2000/svg" {attributes}>'
    PAGE.with_suffix(".svg").write_text("\n".join([start_tag, *elements, "</svg>\n"]))


main()
