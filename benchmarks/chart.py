"""The workloads as one SVG: a panel each, with a bar for each system's time over the floor's."""

from html import escape
from statistics import median

from benchmarks.targets import ratios

TITLES = {
    "chain": "Chain of 30",
    "fanout": "500 at once",
    "uneven": "Uneven graph",
    "busy": "512 calls of 0.5 s",
}
_NAMES = {
    "okstra": "okstra-workers",
    "floor": "Thread pool",
    "celery": "Plain Celery",
    "temporal": "Temporal",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
}
_PANEL, _LABELS, _BARS, _ROW, _TOP, _MARGIN = 420, 110, 230, 22, 64, 16
# It has a ground of its own, since a page's theme may differ from the system's.
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 } .strong { font-weight: 600 }
.ground { fill: #fff } .peer { fill: #afb8c1 } .ours { fill: #218bff } line { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .ground { fill: #0d1117 } .peer { fill: #57606a } line { stroke: #e6edf3 }
}"""


def _text(x, y, words, kind="", anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def _panel(title, samples):
    """Without the floor, bars are seconds."""
    over, unit = ("floor", "\N{MULTIPLICATION SIGN}") if "floor" in samples else (None, " s")
    values = {name: ratios(samples, name, over) for name in samples}
    scale = _BARS / max(map(max, values.values()))
    yield _text(0, 12, title, "strong")
    for row, name in enumerate(sorted(values, key=lambda name: median(values[name])), 1):
        y, (low, middle, high) = row * _ROW, (pick(values[name]) for pick in (min, median, max))
        bar, weight = ("ours", "strong") if name == "okstra" else ("peer", "")
        yield _text(_LABELS - 8, y + 12, _NAMES[name], weight, "end")
        yield f'<rect class="{bar}" x="{_LABELS}" y="{y}" width="{middle * scale:.1f}" height="16" rx="2"/>'
        left, right = _LABELS + low * scale, _LABELS + high * scale
        yield f'<line x1="{left:.1f}" x2="{right:.1f}" y1="{y + 8}" y2="{y + 8}"/>'
        yield _text(right + 6, y + 12, f"{middle:.2f}{unit}", weight)


def draw(parts):
    shown = [name for name in TITLES if name in parts]
    tall = _ROW * (2 + max(len(parts[name]["samples"]) for name in shown))
    width, height = 2 * _PANEL + _MARGIN, _TOP + tall * ((len(shown) + 1) // 2)
    heading = "Time for the same work on 32 slots, over a bare thread pool's. Shorter is better."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        f"<title>{heading}</title><style>{_STYLE}</style>",
        f'<rect class="ground" width="{width}" height="{height}" rx="6"/>',
        _text(_MARGIN, 24, heading, "strong"),
        _text(_MARGIN, 43, "A bar is the median round. Its line runs from the best round to the worst."),
    ]
    for place, name in enumerate(shown):
        title = TITLES[name] + (" (cut to a tiny size)" if parts[name]["tiny"] else "")
        corner = f"{_MARGIN + place % 2 * _PANEL} {_TOP + place // 2 * tall}"
        lines += [f'<g transform="translate({corner})">', *_panel(title, parts[name]["samples"]), "</g>"]
    return "\n".join([*lines, "</svg>", ""])
