"""Draws the ratios in a benchmark's JSON as bars.

Run: python -m benchmarks.chart speed.json docs/speed.svg
"""

import html
import json
import sys
from pathlib import Path

LEFT, UNIT, ROW = 200, 200, 20  # Pixels: of the labels, of a ratio of 1, and of a case.


def draw(results: list[dict]) -> str:
    height, width = ROW * (len(results) + 3), LEFT + 50 + UNIT * max(2, *(result["ratio"] for result in results))
    parts = [f'<rect width="{width:.0f}" height="{height}" fill="white"/>']
    for row, result in enumerate(results, start=1):
        y, length, color = ROW * row, UNIT * result["ratio"], "#51127c" if result["ratio"] >= 1 else "#b0a8b9"
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{html.escape(result["case"])}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{ROW - 5}" fill="{color}"/>',
            f'<text x="{LEFT + max(length, UNIT) + 5:.0f}" y="{y + 12}">{result["ratio"]:.2f}x</text>',
        ]
    parts += [
        f'<path d="M{LEFT + UNIT} 10V{height - 2 * ROW + 5}" stroke="#e34e65"/>',
        f'<text x="{LEFT + UNIT}" y="{height - ROW}" text-anchor="middle">as fast as the fastest PyTorch form</text>',
    ]
    size = f'width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())))
