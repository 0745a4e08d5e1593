"""The geometry of a case's money-flow diagram: a layered graph of parties, from left to right.

The layout follows Sugiyama's method: remove cycles, assign layers, route long edges through
placeholder nodes, and order each layer by its neighbors' positions. Parties beyond the size limits
share a box, so the whole case is drawn however large it is.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from amlscore.alerts.cases.details import CaseDetails, CaseTransaction
from amlscore.alerts.cases.narrative import format_transaction_totals
from amlscore.alerts.parties import split_party_key
from amlscore.alerts.reasoning.text import format_count, sum_by_currency
from amlscore.reports.formatters import format_compact_number

BOX_WIDTH = 116
BOX_HEIGHT = 32
_COLUMN_GAP = 36
_WIDE_COLUMN_GAP = 130
_ROW_GAP = 7
_LANE_HEIGHT = 6
_MARGIN = 16
_PAGE_WIDTH = 1120
_MAX_COLUMNS = 9
_COLLAPSED_COLUMN = 6  # In a deeper graph, it stands for all layers that do not fit.
_MAX_ROWS = 16
_MAX_NAME_LENGTH = 15
_SWEEP_COUNT = 4
_GROUP_PREFIX = "group "
_UNNAMED_SENDER = "unnamed sender"
_UNNAMED_RECEIVER = "unnamed receiver"

type Edge = tuple[str, str]


class Box(NamedTuple):
    x: float
    y: float
    name: str
    subtitle: str
    tooltip: str
    style: str  # A CSS class: primary, subject, external or group.
    width: int = BOX_WIDTH
    height: int = BOX_HEIGHT


class Arrow(NamedTuple):
    path: str
    tooltip: str
    is_flagged: bool


class FlowDiagram(NamedTuple):
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


def shorten_name(name: str) -> str:
    """Keep the end of a long name, where account numbers differ most."""
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:4]}…{name[-9:]}"


def build_flow_diagram(case: CaseDetails) -> FlowDiagram | None:
    """Return the diagram of `case`, or None if no transaction is between two parties."""
    party_edges = defaultdict(list)
    for item in case.transactions:
        if item.sender_party != item.receiver_party:
            sender = item.sender_party or _UNNAMED_SENDER
            party_edges[sender, item.receiver_party or _UNNAMED_RECEIVER].append(item)
    if not party_edges:
        return None
    depths = _compute_depths(party_edges)
    excess = max(max(depths.values()) + 1 - _MAX_COLUMNS, 0)
    party_columns = {
        party: depth if depth <= _COLLAPSED_COLUMN else max(depth - excess, _COLLAPSED_COLUMN)
        for party, depth in depths.items()
    }
    nodes = _group_parties(case, party_columns, is_collapsed=excess > 0)
    columns = {node: party_columns[party] for party, node in nodes.items()}
    edges: dict[Edge, list[CaseTransaction]] = defaultdict(list)
    for (sender, receiver), items in party_edges.items():
        if nodes[sender] != nodes[receiver]:
            edges[nodes[sender], nodes[receiver]] += items

    routes = _route_edges(edges, columns)
    layers = _order_layers(columns, routes.values())
    gap = (_PAGE_WIDTH - len(layers) * BOX_WIDTH) / max(len(layers) - 1, 1)
    gap = round(min(max(gap, _COLUMN_GAP), _WIDE_COLUMN_GAP))
    members = defaultdict(list)
    for party, node in nodes.items():
        members[node].append(party)
    positions, height = _compute_positions(layers, set(members), gap)

    arrows = []
    for edge, items in edges.items():
        if edge in routes:
            path = _draw_forward([positions[node] for node in routes[edge]])
        else:
            height += _LANE_HEIGHT * (height < _MAX_ROWS * 2 * BOX_HEIGHT)
            path = _draw_backward(positions[edge[0]], positions[edge[1]], height)
        arrows.append(Arrow(path, _describe_payments(items), any(i.flagged_run for i in items)))
    arrows.sort(key=lambda arrow: arrow.is_flagged)
    boxes = _build_boxes(case, members, edges, positions)
    width = len(layers) * (BOX_WIDTH + gap) - gap + 2 * _MARGIN
    return FlowDiagram(width, height + _ROW_GAP, boxes, arrows)


def _compute_depths(edges: Iterable[Edge]) -> dict[str, int]:
    """Return each node's longest path from a source, ignoring the edges that close a cycle.

    `edges` are in time order, so the depth-first search starts where the money does.
    """
    successors = defaultdict(list)
    for sender, receiver in edges:
        successors[sender].append(receiver)
    visited = set()
    postorder = []
    for root in list(successors):
        stack = [] if root in visited else [(root, iter(successors[root]))]
        visited.add(root)
        while stack:
            node = next((node for node in stack[-1][1] if node not in visited), None)
            if node is None:
                postorder.append(stack.pop()[0])
            else:
                visited.add(node)
                stack.append((node, iter(successors[node])))
    finish_order = {node: index for index, node in enumerate(postorder)}
    forward = {
        node: [other for other in successors[node] if finish_order[other] < finish_order[node]]
        for node in postorder
    }
    depths = dict.fromkeys(postorder, 0)
    for node in reversed(postorder):
        for successor in forward[node]:
            depths[successor] = max(depths[successor], depths[node] + 1)
    for node in postorder:
        if not depths[node]:  # A source moves next to its nearest successor.
            depths[node] = min((depths[other] - 1 for other in forward[node]), default=0)
    return {node: depths[node] for node in successors}


def _group_parties(
    case: CaseDetails, columns: dict[str, int], is_collapsed: bool
) -> dict[str, str]:
    """Return each party's node. The least involved parties of a full column share one."""
    sizes = Counter(columns.values())
    counts: Counter[int] = Counter()
    nodes = {}
    for party in (_UNNAMED_SENDER, _UNNAMED_RECEIVER, *(party.party for party in case.parties)):
        if (column := columns.get(party)) is not None:
            counts[column] += 1
            is_drawn = sizes[column] <= _MAX_ROWS or counts[column] < _MAX_ROWS
            if is_collapsed and column == _COLLAPSED_COLUMN:
                is_drawn = party in (case.primary_party, _UNNAMED_SENDER, _UNNAMED_RECEIVER)
            nodes[party] = party if is_drawn else f"{_GROUP_PREFIX}{column}"
    return {party: nodes[party] for party in columns}


def _route_edges(edges: Iterable[Edge], columns: dict[str, int]) -> dict[Edge, list[str]]:
    """Return the nodes along each forward edge, and add its placeholders to `columns`.

    Edges to one receiver share their placeholders.
    """
    routes = {}
    for sender, receiver in edges:
        if columns[sender] < columns[receiver]:
            between = range(columns[sender] + 1, columns[receiver])
            placeholders = {f"lane {column} {receiver}": column for column in between}
            columns |= placeholders
            routes[sender, receiver] = [sender, *placeholders, receiver]
    return routes


def _order_layers(columns: dict[str, int], routes: Iterable[list[str]]) -> list[list[str]]:
    """Sort each layer by the mean position of its neighbors, sweeping both ways in turn."""
    layers = [
        [n for n in columns if columns[n] == column] for column in sorted({*columns.values()})
    ]
    predecessors = defaultdict(list)
    successors = defaultdict(list)
    for route in routes:
        for left, right in pairwise(route):
            predecessors[right].append(left)
            successors[left].append(right)
    positions = {node: (i + 0.5) / len(layer) for layer in layers for i, node in enumerate(layer)}
    for sweep in range(_SWEEP_COUNT + 1):
        neighbors = successors if sweep % 2 else predecessors
        for layer in reversed(layers) if sweep % 2 else layers:
            means = {
                node: sum(map(positions.__getitem__, others)) / len(others)
                for node in layer
                for others in [neighbors[node] or [node]]
            }
            layer.sort(key=lambda node: (node.startswith(_GROUP_PREFIX), means[node]))
            positions |= {node: (i + 0.5) / len(layer) for i, node in enumerate(layer)}
    return layers


def _compute_positions(
    layers: list[list[str]], box_nodes: set[str], gap: float
) -> tuple[dict[str, tuple[float, float]], float]:
    """Return the middle of each node's left side, and the height of the tallest layer."""
    sizes = [
        [BOX_HEIGHT + _ROW_GAP if node in box_nodes else _LANE_HEIGHT for node in layer]
        for layer in layers
    ]
    height = max(map(sum, sizes))
    positions = {}
    for index, (layer, layer_sizes) in enumerate(zip(layers, sizes, strict=True)):
        top = (height - sum(layer_sizes)) / 2
        for node, size in zip(layer, layer_sizes, strict=True):
            positions[node] = (_MARGIN + index * (BOX_WIDTH + gap), top + size / 2)
            top += size
    return positions, height


def _draw_forward(points: Sequence[tuple[float, float]]) -> str:
    path = f"M{points[0][0] + BOX_WIDTH} {points[0][1]}"
    for (left_x, left_y), (right_x, right_y) in pairwise(points):
        middle = (left_x + BOX_WIDTH + right_x - 6) / 2
        path += (
            f"H{left_x + BOX_WIDTH}C{middle} {left_y} {middle} {right_y} {right_x - 6} {right_y}"
        )
    return path + _draw_arrowhead(points[-1][0])


def _draw_backward(source: tuple[float, float], target: tuple[float, float], lane_y: float) -> str:
    """Route an edge that closes a cycle below all boxes, along `lane_y`."""
    return (
        f"M{source[0] + BOX_WIDTH} {source[1] + 8}h4q5 0 5 5V{lane_y - 5}q0 5-5 5"
        f"H{target[0] - 8}q-5 0-5-5V{target[1] + 13}q0-5 5-5{_draw_arrowhead(target[0])}"
    )


def _draw_arrowhead(x: float) -> str:
    return f"H{x - 1}m-5-3l5 3l-5 3"


def _describe_payments(transactions: Sequence[CaseTransaction]) -> str:
    count = format_count(len(transactions), "payment")
    totals = format_transaction_totals(transactions)
    return f"{count}: {totals}" if totals else count


def _build_boxes(
    case: CaseDetails,
    members: dict[str, list[str]],
    edges: dict[Edge, list[CaseTransaction]],
    positions: dict[str, tuple[float, float]],
) -> list[Box]:
    sent: dict[str, list[CaseTransaction]] = defaultdict(list)
    received: dict[str, list[CaseTransaction]] = defaultdict(list)
    for (sender, receiver), items in edges.items():
        sent[sender] += items
        received[receiver] += items
    subjects = {party.party for party in case.parties if party.is_subject}
    boxes = []
    for node, parties in members.items():
        name = node
        style = "external"
        if node.startswith(_GROUP_PREFIX):
            name = f"{len(parties):,} more"
            style = "group"
        elif node not in (_UNNAMED_SENDER, _UNNAMED_RECEIVER):
            name = split_party_key(node)[1]
        if node in subjects:
            style = "primary" if node == case.primary_party else "subject"
        flows = [
            (verb, items) for verb, items in (("in", received[node]), ("out", sent[node])) if items
        ]
        direction, items = max(flows, key=lambda flow: len(flow[1]), default=("in", []))
        tooltip = "\n".join(
            [name, *(f"{verb}: {_describe_payments(items)}" for verb, items in flows)]
        )
        x, y = positions[node]
        subtitle = f"{direction}: {_abbreviate_total(items)}"
        label = name if name == node else shorten_name(name)
        boxes.append(Box(x, y - BOX_HEIGHT / 2, label, subtitle, tooltip, style))
    return boxes


def _abbreviate_total(transactions: Sequence[CaseTransaction]) -> str:
    totals = sum_by_currency((item.currency, item.amount) for item in transactions)
    if len(totals) != 1:
        return format_count(len(transactions), "payment")
    currency, amount = totals[0]
    text = f"{(currency or '')[:6]} {format_compact_number(amount)}".lstrip()
    if len(transactions) == 1:
        return text
    return f"{text} ({format_compact_number(len(transactions))})"
