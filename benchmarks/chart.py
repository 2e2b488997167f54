"""Draws the ratios in a benchmark's JSON as bars.

Run: python -m benchmarks.chart speed.json docs/speed.svg
"""

import html
import json
import sys
from pathlib import Path

LEFT, UNIT, BAR = 190, 170, 12  # Pixels: of the labels, of a ratio of 1, and of a bar.
COLORS = {"depth-jax": "#51127c", "openvino": "#e34e65", "onnxruntime": "#feb078"}


def draw(results: list[dict]) -> str:
    forms = [form for form in COLORS if any(form in result["forms"] for result in results)]
    ratios = [
        {form: result["peer_ms"] / result["forms"][form]["ms"] for form in forms if form in result["forms"]}
        for result in results
    ]
    row = BAR * (len(forms) + 1)
    height, width = row * len(results) + 60, LEFT + 50 + UNIT * max(2, *(max(x.values()) for x in ratios))
    parts = [
        f'<rect width="{width:.0f}" height="{height}" fill="white"/>',
        f'<path d="M{LEFT + UNIT} 28V{height - 26}" stroke="#888"/>',
        f'<text x="{LEFT + UNIT}" y="{height - 12}" text-anchor="middle">as fast as the fastest PyTorch form</text>',
    ]
    for index, form in enumerate(forms):
        x = LEFT + 110 * index
        parts.append(f'<rect x="{x}" y="8" width="10" height="10" fill="{COLORS[form]}"/>')
        parts.append(f'<text x="{x + 15}" y="17">{form}</text>')
    for index, (result, bars) in enumerate(zip(results, ratios, strict=True)):
        top = 34 + row * index
        parts.append(
            f'<text x="{LEFT - 8}" y="{top + row // 2}" text-anchor="end">{html.escape(result["case"])}</text>'
        )
        for place, (form, ratio) in enumerate(bars.items()):
            y, length = top + BAR * place, UNIT * ratio
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{COLORS[form]}"/>')
            parts.append(f'<text x="{LEFT + max(length, UNIT) + 5:.0f}" y="{y + 9}" font-size="10">{ratio:.2f}x</text>')
    size = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())))
