"""Draws the headline result, in colours that suit a light page and a dark one."""

_LEFT, _BARS, _ROW = 120, 400, 64
_OURS, _THEIRS, _TEXT = "#4f7cff", "#9aa3b2", "#7d8590"


def bar_chart(rates: dict[str, tuple[float, float]]) -> str:
    """For each title, our rate and the baseline's."""
    scale = _BARS / max(ours for ours, _ in rates.values())
    shapes = [f'<text x="0" y="16" font-weight="600" fill="{_TEXT}">Spans per CPU-second</text>']
    for row, (title, (ours, theirs)) in enumerate(rates.items()):
        top = 34 + row * _ROW
        shapes.append(f'<text x="0" y="{top + 27}" fill="{_TEXT}">{title}</text>')
        shapes += _bar(top, ours * scale, _OURS, f"spanscore {ours:,.0f} ({ours / theirs:.1f}x)")
        shapes += _bar(top + 24, theirs * scale, _THEIRS, f"baseline {theirs:,.0f}")
    size = f'width="720" height="{26 + len(rates) * _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    return "\n".join([opening, *shapes, "</svg>\n"])


def _bar(top: int, width: float, colour: str, words: str) -> list[str]:
    return [
        f'<rect x="{_LEFT}" y="{top}" width="{width:.0f}" height="20" rx="3" fill="{colour}"/>',
        f'<text x="{_LEFT + width + 8:.0f}" y="{top + 15}" fill="{_TEXT}">{words}</text>',
    ]
