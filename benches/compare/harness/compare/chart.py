"""The results as an SVG: a panel of bars for each figure."""

from collections.abc import Iterator
from html import escape

from ..text import number
from . import results as r
from .results import SHIPPED, SYSTEMS, Metric, Results

_PANELS = (
    r.ONE_P50,
    r.ONE_P99,
    r.STEADY_P50,
    r.STEADY_P99,
    r.MANY,
    r.BATCHES,
    r.SLOW_ONE_P50,
    r.SLOW_MANY,
    r.RANGES,
    r.READ,
    r.GAP,
    r.PEAK,
)
_COLOURS = {"waxwing": "#e8740c", "kafka": "#3b82d9", "nats": "#1f9e79"}
_MARGIN, _HEAD, _PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _LINE = 20, 72, 450, 120, 240, 22
# It paints its own background, so it stays readable when the page's theme is not the system's.
_STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 13px; font-weight: 600 } .note { fill: #59636e }
.page { fill: #ffffff } .spread { stroke: #1f2328; fill: none }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9ba5b0 } .page { fill: #0d1117 } .spread { stroke: #e6edf3 }
}
"""


def svg(results: Results) -> str:
    panels = [metric for metric in _PANELS if any(results.summary(system, metric) for system in results.systems)]
    panel_height = 56 + _LINE * len(results.systems)
    width, height = 2 * (_PANEL_WIDTH + _MARGIN), _HEAD + panel_height * ((len(panels) + 1) // 2)
    title = "Three nodes on one machine, three replicas, 1 KiB records"
    key = "Bars are medians; lines run from the least to the most. Hollow bars acknowledge before fsync."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
        _text(_MARGIN, 28, title, "title"),
        _text(_MARGIN, 46, key, "note"),
    ]
    for index, metric in enumerate(panels):
        x, y = _MARGIN + index % 2 * _PANEL_WIDTH, _HEAD + index // 2 * panel_height
        parts += [f'<g transform="translate({x} {y})">', *_panel(results, metric), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(results: Results, metric: Metric) -> Iterator[str]:
    summaries = {system: results.summary(system, metric) for system in results.systems}
    behind = {system for system in results.systems if results.fell_behind(system, metric)}
    ends = [summary.most for system, summary in summaries.items() if summary and system not in behind]
    scale = _BAR_WIDTH / (max(ends, default=0) or 1)
    yield _text(0, 10, metric.title, "title")
    yield _text(0, 26, f"{metric.unit}, {'higher' if metric.higher_is_better else 'lower'} is better", "note")
    for index, (system, summary) in enumerate(summaries.items()):
        top = 36 + index * _LINE
        yield _text(0, top + 12, SYSTEMS[system])
        if summary is None:
            yield _text(_LABEL_WIDTH, top + 12, "not measured", "note")
            continue
        if system in behind:
            reached = number(results.median(system, r.STEADY_RATE))
            yield _text(_LABEL_WIDTH, top + 12, f"fell behind, at {reached} a second", "note")
            continue
        colour, opacity = _COLOURS[system.partition("-")[0]], 0.2 if system in SHIPPED else 1
        yield (
            f'<rect x="{_LABEL_WIDTH}" y="{top}" width="{max(summary.median * scale, 1):.1f}" height="15" '
            f'fill="{colour}" fill-opacity="{opacity}" stroke="{colour}"/>'
        )
        left, right = (_LABEL_WIDTH + value * scale for value in (summary.least, summary.most))
        if summary.rounds > 1:
            yield f'<path class="spread" d="M{left:.1f} {top + 4}v7m0 -3.5H{right:.1f}m0 -3.5v7"/>'
        yield _text(right + 7, top + 12, number(summary.median))


def _text(x: float, y: float, words: str, style: str = "label") -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{escape(words)}</text>'
