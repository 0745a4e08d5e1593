"""Name a case's pattern, and its parties' roles, from the shape of its own transactions."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from amlscore.alerts.cases.links import MAX_FLOW_RATIO, MIN_FLOW_RATIO

# An unknown side is no single party, so no path leads through it.
_UNKNOWN_SENDER = "unknown sender"
_UNKNOWN_RECEIVER = "unknown receiver"
_MIN_FAN_DEGREE = 3
_MIN_STRUCTURING_COUNT = 3
# The fraction of a case's edges that a shape must cover. The rest is tolerated as noise.
_MIN_COVERAGE = 0.7


class Pattern(StrEnum):
    FAN_IN = "fan-in"
    FAN_OUT = "fan-out"
    CYCLE = "cycle"
    SCATTER_GATHER = "scatter-gather"
    GATHER_SCATTER = "gather-scatter"
    BIPARTITE = "bipartite"
    LAYERING = "layering"
    PASS_THROUGH = "pass-through"
    STRUCTURING = "structuring"


class Role(StrEnum):
    ORIGINATOR = "originator"
    BENEFICIARY = "beneficiary"
    INTERMEDIARY = "intermediary"
    COLLECTOR = "collector"
    DISTRIBUTOR = "distributor"
    HUB = "hub"


class Transfer(NamedTuple):
    sender: str | None  # A party key, or None if unknown.
    receiver: str | None
    amount: float | None
    is_near_threshold: bool = False
    is_flagged: bool = True


class PartyGraph:
    """The distinct directed edges between the parties of some transfers, without self-loops."""

    def __init__(self, transfers: Sequence[Transfer]) -> None:
        self.payees: dict[str, dict[str, float]] = defaultdict(dict)
        self.payers: dict[str, dict[str, float]] = defaultdict(dict)
        for transfer in transfers:
            sender = transfer.sender or _UNKNOWN_SENDER
            receiver = transfer.receiver or _UNKNOWN_RECEIVER
            if sender != receiver:
                total = self.payees[sender].get(receiver, 0.0) + (transfer.amount or 0.0)
                self.payees[sender][receiver] = total
                self.payers[receiver][sender] = total
        self.nodes = list(self.payees | self.payers)
        self.parties = [n for n in self.nodes if n not in (_UNKNOWN_SENDER, _UNKNOWN_RECEIVER)]
        self.edge_count = sum(map(len, self.payees.values()))

    def assign_role(self, party: str) -> Role:
        """Return the role of `party`. One that only moves money between its accounts originates."""
        payer_count = len(self.payers[party])
        payee_count = len(self.payees[party])
        if min(payer_count, payee_count) >= _MIN_FAN_DEGREE:
            return Role.HUB
        if payer_count >= _MIN_FAN_DEGREE:
            return Role.COLLECTOR
        if payee_count >= _MIN_FAN_DEGREE:
            return Role.DISTRIBUTOR
        if payer_count and payee_count:
            return Role.INTERMEDIARY
        return Role.BENEFICIARY if payer_count else Role.ORIGINATOR

    def compute_depths(self, reverse: bool = False) -> dict[str, int]:
        """Return the longest path to each node from a source, or to a sink if `reverse` is set.

        Nodes on a cycle, and those beyond it, are omitted (Kahn's algorithm).
        """
        inbound = self.payees if reverse else self.payers
        outbound = self.payers if reverse else self.payees
        remaining = {node: len(inbound[node]) for node in self.nodes}
        queue = [node for node in self.nodes if not remaining[node]]
        depths = dict.fromkeys(queue, 0)
        for node in queue:
            for neighbor in outbound[node]:
                remaining[neighbor] -= 1
                if not remaining[neighbor]:
                    depths[neighbor] = depths[node] + 1
                    queue.append(neighbor)
        return depths

    def count_edges(self, senders: Collection[str], receivers: Collection[str]) -> int:
        return sum(payee in receivers for sender in senders for payee in self.payees[sender])

    def is_covered_by(self, edge_count: int) -> bool:
        return edge_count >= _MIN_COVERAGE * self.edge_count


def classify_pattern(transfers: Sequence[Transfer]) -> Pattern | None:
    """Return the pattern of a case's `transfers`, or None if none is clear.

    Related transfers count if they connect two parties that have other transfers. If the result
    has no pattern, the flagged transfers are tried alone. A short chain counts with both its ends.
    """
    if _is_structuring(transfers):
        return Pattern.STRUCTURING
    counts = Counter(party for transfer in transfers for party in transfer[:2] if party)
    connected = [
        transfer
        for transfer in transfers
        if transfer.is_flagged or all(party and counts[party] > 1 for party in transfer[:2])
    ]
    flagged = [transfer for transfer in transfers if transfer.is_flagged]
    pattern = _classify_graph(PartyGraph(connected))
    if pattern is None and len(flagged) < len(connected):
        pattern = _classify_graph(PartyGraph(flagged))
    if pattern == Pattern.PASS_THROUGH or (pattern is None and len(flagged) <= 2):
        return _classify_chain(PartyGraph(transfers)) or pattern
    return pattern


def _classify_graph(graph: PartyGraph) -> Pattern | None:
    if graph.edge_count < 2:
        return None
    if pattern := _classify_star(graph):
        return pattern
    if _is_bipartite(graph):
        return Pattern.BIPARTITE
    depths = graph.compute_depths()
    if len(depths) < len(graph.nodes):
        core = set(graph.nodes) - depths.keys() - graph.compute_depths(reverse=True).keys()
        if _is_cycle(graph, core):
            return Pattern.CYCLE
        return _classify_chain(graph)
    return _classify_layers(graph, max(depths.values())) or _classify_chain(graph)


def _is_structuring(transfers: Sequence[Transfer]) -> bool:
    """Return whether one party has half of the transfers, all just under a reporting threshold."""
    counts = Counter(
        party
        for transfer in transfers
        if transfer.is_near_threshold
        for party in {transfer.sender, transfer.receiver}
        if party
    )
    count = max(counts.values(), default=0)
    return count >= _MIN_STRUCTURING_COUNT and 2 * count >= len(transfers)


def _classify_star(graph: PartyGraph) -> Pattern | None:
    """Classify a graph in which nearly every edge touches one party."""
    center = max(graph.parties, key=lambda node: len(graph.payers[node]) + len(graph.payees[node]))
    payer_count = len(graph.payers[center])
    payee_count = len(graph.payees[center])
    if not graph.is_covered_by(payer_count + payee_count):
        return None
    low, high = sorted((payer_count, payee_count))
    if low >= 2 and 4 * low >= high:
        return Pattern.GATHER_SCATTER
    if high < _MIN_FAN_DEGREE and high < graph.edge_count:
        return None
    return Pattern.FAN_IN if payer_count > payee_count else Pattern.FAN_OUT


def _is_cycle(graph: PartyGraph, core: set[str]) -> bool:
    """Return whether most edges form loops through one party, rather than a dense mesh.

    `core` holds the nodes on and between cycles. The loops are the strongly connected component
    of its best-connected node.
    """
    center = max(sorted(core), key=lambda node: len(graph.payers[node]) + len(graph.payees[node]))
    component = _find_reachable(center, graph.payees) & _find_reachable(center, graph.payers)
    edge_count = graph.count_edges(component, component)
    return 2 * edge_count > graph.edge_count and edge_count <= 1.5 * len(component)


def _find_reachable(start: str, neighbors: dict[str, dict[str, float]]) -> set[str]:
    reached = {start}
    frontier = {start}
    while frontier:
        frontier = {other for node in frontier for other in neighbors[node]} - reached
        reached |= frontier
    return reached


def _is_bipartite(graph: PartyGraph) -> bool:
    """Return whether a group of payers shares a group of payees."""
    payers = {n for n in graph.parties if len(graph.payees[n]) > 4 * len(graph.payers[n])}
    payees = {n for n in graph.parties if len(graph.payers[n]) > 4 * len(graph.payees[n])}
    edge_count = graph.count_edges(payers, payees)
    return graph.is_covered_by(edge_count) and edge_count >= len(payers) + len(payees)


def _classify_layers(graph: PartyGraph, depth: int) -> Pattern | None:
    """Classify an acyclic graph, whose longest path has `depth` edges, by its layers' widths."""
    sources = {node for node in graph.nodes if not graph.payers[node]}
    sinks = {node for node in graph.nodes if not graph.payees[node]}
    middle = set(graph.nodes) - sources - sinks
    if graph.edge_count <= 2 or graph.is_covered_by(graph.count_edges(sources, sinks)):
        return None
    # Whether some parties are joined by two routes.
    is_meshed = graph.count_edges(graph.parties, set(graph.parties)) >= len(graph.parties)
    if graph.count_edges(middle, middle) <= 0.1 * graph.edge_count:
        if len(middle) >= max(len(sources), len(sinks)):
            return Pattern.SCATTER_GATHER if is_meshed else None
        if len(sources) >= 2 and len(sinks) > len(middle):
            return Pattern.GATHER_SCATTER
    is_branched = len(sources) > 1 or len(sinks) > 1
    if is_meshed or (depth >= 3 and is_branched):
        return Pattern.LAYERING
    return None


def _classify_chain(graph: PartyGraph) -> Pattern | None:
    """Classify a graph in which most intermediaries pass on nearly all that they receive."""
    middle = [node for node in graph.nodes if graph.payers[node] and graph.payees[node]]
    passing_count = sum(_is_passing_on(graph, node) for node in middle)
    if 2 * passing_count <= len(middle) or 3 * passing_count < graph.edge_count:
        return None
    return Pattern.LAYERING if graph.count_edges(middle, set(middle)) else Pattern.PASS_THROUGH


def _is_passing_on(graph: PartyGraph, party: str) -> bool:
    received = sum(graph.payers[party].values())
    sent = sum(graph.payees[party].values())
    return received > 0 and MIN_FLOW_RATIO <= sent / received <= MAX_FLOW_RATIO
