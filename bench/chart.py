"""Draws the benchmark's results as an SVG bar chart."""

from html import escape

COLOURS = ["#0b6e99", "#8c8c8c", "#c9a227", "#7a5195", "#4c9a5f"]
LABEL_WIDTH = 160
BAR_WIDTH = 420
BAR_HEIGHT = 14


def bar_chart(engines: list[str], groups: dict[str, dict[str, float]]) -> str:
    """Each group has the rates of some engines, and is scaled to its own fastest."""
    shapes = []
    y = 12
    for name, rates in groups.items():
        shapes.append(f'<text x="8" y="{y + 11}">{escape(name)}</text>')
        for engine, rate in rates.items():
            width = round(BAR_WIDTH * rate / max(rates.values()))
            colour = COLOURS[engines.index(engine) % len(COLOURS)]
            shapes.append(
                f'<rect x="{LABEL_WIDTH}" y="{y}" width="{width}" height="{BAR_HEIGHT - 2}" fill="{colour}"/>'
            )
            shapes.append(
                f'<text x="{LABEL_WIDTH + width + 6}" y="{y + 11}">{escape(engine)}, {rate:.0f} tokens/s</text>'
            )
            y += BAR_HEIGHT
        y += BAR_HEIGHT
    size = f'width="{LABEL_WIDTH + BAR_WIDTH + 180}" height="{y}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
