"""A lineage as a picture: one box per node, indented under the one that it explains."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from pdeloom.evaluation.picture import png
from pdeloom.tracking.lineage.tree import Node

_FILLS = {"model": "#d6e6f5", "run": "#e8eaed", "sweep": "#e8eaed", "code": "#ece3f5"}
_DATA_FILL = "#dcefdf"
_STATUS = {"ok": "#2e7d32", "changed": "#c62828", "missing": "#c62828"}
# In inches, and the characters that fit a box.
_INDENT, _ROW, _BOX, _LETTERS = 0.4, 0.6, 7.2, 76
_MAX_FILES = 4


def lineage_picture(root: Node) -> bytes:
    nodes = list(_shortened(root).walk())
    width = _BOX + 0.2 + _INDENT * max(depth for depth, _ in nodes)
    height = _ROW * len(nodes) + 0.1
    figure = Figure(figsize=(width, height), dpi=100)
    axis = figure.add_axes((0, 0, 1, 1), xlim=(-0.1, width - 0.1), ylim=(height - 0.1, -0.1))
    axis.set_axis_off()
    bottoms: dict[int, float] = {}
    for row, (depth, node) in enumerate(nodes):
        x, y, fill = depth * _INDENT, row * _ROW, _FILLS.get(node.kind, _DATA_FILL)
        bottoms[depth] = y + 0.5
        if depth:
            stem = x - _INDENT / 2
            axis.plot([stem, stem, x], [bottoms[depth - 1], y + 0.25, y + 0.25], c="#8a8f98", lw=1)
        axis.add_patch(
            FancyBboxPatch((x, y), _BOX, 0.5, boxstyle="round,pad=0,rounding_size=0.06", color=fill)
        )
        texts: list[tuple[float, float, str, dict[str, Any]]] = [
            (0.1, 0.16, node.kind, {"weight": "bold"}),
            (0.85, 0.16, _cut(node.name), {}),
            (0.85, 0.36, node.summary, {"color": "#5c636e", "size": 8.5}),
            (
                0.1,
                0.36,
                node.status or "",
                {"color": _STATUS.get(node.status or "", "#5c636e"), "size": 8.5},
            ),
        ]
        for right, down, text, style in texts:
            axis.text(
                x + right, y + down, text, {"size": 9.5, **style}, va="center", parse_math=False
            )
    return png(figure)


def _shortened(node: Node) -> Node:
    """A dataset may come from thousands of files. Those with a fault are shown first."""
    children = [_shortened(child) for child in node.children]
    if node.kind == "dataset" and len(children) > _MAX_FILES + 1:
        children.sort(key=lambda child: child.status == "ok")
        children[_MAX_FILES:] = [Node("file", f"and {len(children) - _MAX_FILES} more")]
    return Node(node.kind, node.name, node.summary, children=children, status=node.status)


def _cut(name: str) -> str:
    return name if len(name) <= _LETTERS else f"…{name[1 - _LETTERS :]}"
