"""The README's chart."""

from collections.abc import Mapping
from html import escape

LEFT, BAR_WIDTH, TOP, ROW = 120, 460, 56, 30


def speed_chart(ratios: Mapping[str, float], hardware: str) -> str:
    """A bar for each model's speed as a multiple of XNNPACK's, which is the dashed line."""
    unit, bottom = BAR_WIDTH / max(ratios.values()), TOP + ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {bottom + 28}" width="640" '
        'font-family="sans-serif" font-size="14" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Speed of int8 inference, as a multiple of XNNPACK</text>',
        f'<text x="12" y="41" font-size="12" fill="#666">One thread; {escape(hardware)}</text>',
    ]
    for index, (name, ratio) in enumerate(ratios.items()):
        y = TOP + ROW * index
        parts += [
            f'<text x="{LEFT - 8}" y="{y + 16}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{ratio * unit:.0f}" height="22" fill="#2a6fb0"/>',
            f'<text x="{LEFT + ratio * unit + 6:.0f}" y="{y + 16}">{ratio:.1f}</text>',
        ]
    parts += [
        f'<path d="M{LEFT + unit:.0f} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="4 3"/>',
        f'<text x="{LEFT + unit:.0f}" y="{bottom + 16}" text-anchor="middle" font-size="12">XNNPACK</text>',
    ]
    return "\n".join([*parts, "</svg>\n"])
