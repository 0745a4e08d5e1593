"""Reference implementation of the graph features, over plain lists of payments."""

import math
from functools import cache
from itertools import product
from statistics import mean

from amlscore.core.time_units import DAY
from amlscore.features.catalog.definitions import (
    Direction,
    GraphColumn,
    NeighborStatistic,
    Side,
    get_neighbor_column,
)
from amlscore.features.graph.adjacency import MAX_NON_HUB_DEGREE, MAX_SCANNED_EDGES
from amlscore.features.graph.cycles import MAX_REACHED_ACCOUNTS
from amlscore.features.graph.flow_chains import MAX_CHAIN_LENGTH
from amlscore.features.graph.flow_matching import MAX_CANDIDATES

OUT = Direction.OUT
IN = Direction.IN


class ReferenceGraph:
    """An edge is a pair of a payment and the account at its other end."""

    def __init__(self, payments, window_lengths):
        self.payments = payments
        self.lengths = window_lengths
        for name in ("is_new", "find_source", "_compute_values", "_list_edges"):
            setattr(self, name, cache(getattr(self, name)))

    def compute_value(self, payment, column):
        return self._compute_values(payment).get(column, math.nan)

    def is_new(self, payment):
        return None not in payment.parties and not any(
            other.parties == payment.parties and other.time > payment.time - self.lengths.novelty
            for other in self.payments[: payment.row]
        )

    def find_source(self, payment):
        incoming = [
            other
            for other in self.payments
            if payment.parties[Side.SENDER] is not None
            and other.parties[Side.RECEIVER] == payment.parties[Side.SENDER]
            and payment.time - self.lengths.flow < other.time <= payment.time
        ]

        def compute_distance(other):
            ratio = payment.normalized_amount / other.normalized_amount
            return 1 - ratio if ratio <= 1 else (ratio - 1) * ((1 - 0.9) / (1.02 - 1))

        candidates = [
            other
            for other in incoming[-MAX_CANDIDATES:]
            if other is not payment and other.normalized_amount
        ]
        return min(reversed(candidates), key=compute_distance, default=None)

    def is_pass_through(self, payment):
        source = self.find_source(payment)
        if source is None:
            return False
        source_amount = source.normalized_amount
        return 0.9 * source_amount <= payment.normalized_amount <= 1.02 * source_amount

    def _list_chain(self, payment, start_time):
        chain = [payment]
        while len(chain) <= MAX_CHAIN_LENGTH and self.is_pass_through(chain[-1]):
            source = self.find_source(chain[-1])
            if source.time <= start_time or source in chain:
                break
            chain.append(source)
        return chain[1:]

    def _compute_values(self, payment):
        values = self._compute_flow_values(payment)
        degrees = [
            len(self._list_edges(payment, account, direction))
            for account, direction in product(payment.parties, Direction)
        ]
        if max(degrees) > MAX_NON_HUB_DEGREE:
            return values
        values |= self._compute_neighbor_values(payment)
        if None not in payment.parties and len(set(payment.parties)) == 2:
            values |= self._compute_motif_values(payment) | self._compute_path_values(payment)
        return values

    def _compute_flow_values(self, payment):
        amount = payment.normalized_amount
        chain = self._list_chain(payment, payment.time - self.lengths.graph)
        values = {GraphColumn.CHAIN_BEFORE: len(chain)}
        if source := self.find_source(payment):
            values[GraphColumn.FUNDING_SHARE] = amount / source.normalized_amount
            values[GraphColumn.FUNDING_DELAY] = (payment.time - source.time) / DAY
        later_payments = [
            other
            for other in self.payments
            if 0 <= other.time - payment.time <= self.lengths.follow_up
        ]
        if successors := [other for other in later_payments if self.find_source(other) is payment]:
            successor = min(successors, key=lambda other: abs(other.normalized_amount - amount))
            values[GraphColumn.ONWARD_SHARE] = successor.normalized_amount / amount
            values[GraphColumn.ONWARD_DELAY] = (successor.time - payment.time) / DAY
        chains = [self._list_chain(other, payment.time - 1) for other in later_payments]
        values[GraphColumn.CHAIN_AFTER] = max(
            (chain.index(payment) + 1 for chain in chains if payment in chain), default=0
        )
        return values

    def _list_visible_payments(self, payment, account, direction):
        return [
            other
            for other in self.payments
            if other.parties[direction] == account
            and -self.lengths.graph < other.time - payment.time <= self.lengths.follow_up
        ]

    def _list_edges(self, payment, account, direction):
        return [
            (other, other.parties[1 - direction])
            for other in self._list_visible_payments(payment, account, direction)
            if self.is_new(other) and other.parties[0] != other.parties[1]
        ]

    def _list_recent_edges(self, payment, account, direction):
        return self._list_edges(payment, account, direction)[-MAX_SCANNED_EDGES:]

    def _compute_neighbor_values(self, payment):
        values = {}
        for side, direction in product(Side, Direction):
            if payment.parties[side] is None:
                continue
            edges = self._list_recent_edges(payment, payment.parties[side], direction)
            edges = [(other, neighbor) for other, neighbor in edges if other is not payment]
            statistics = {
                NeighborStatistic.SIMILAR_AMOUNT_COUNT: sum(
                    has_similar_amount(other, payment) for other, _ in edges
                )
            }
            if edges:
                neighbors = [neighbor for _, neighbor in edges]
                fan_out = [len(self._list_edges(payment, account, OUT)) for account in neighbors]
                fan_in = [len(self._list_edges(payment, account, IN)) for account in neighbors]
                repeat_counts = [
                    len(self._list_visible_payments(payment, account, OUT)) - edge_count
                    for account, edge_count in zip(neighbors, fan_out, strict=True)
                ]
                statistics[NeighborStatistic.MEAN_FAN_OUT] = mean(fan_out)
                statistics[NeighborStatistic.MEAN_FAN_IN] = mean(fan_in)
                statistics[NeighborStatistic.MEAN_REPEAT_PAYMENTS] = mean(repeat_counts)
            for statistic, value in statistics.items():
                values[get_neighbor_column(side, direction, statistic)] = value
        return values

    def _compute_motif_values(self, payment):
        def list_neighbors(account, direction):
            return [
                neighbor
                for other, neighbor in self._list_recent_edges(payment, account, direction)
                if has_similar_amount(other, payment) and neighbor not in payment.parties
            ]

        def count_four_cycles(first_hops, direction, closing_accounts):
            second_hops = [*list_neighbors(account, direction) for account in first_hops]
            return sum(account in closing_accounts for account in second_hops)

        sender, receiver = payment.parties
        sender_payees = set(list_neighbors(sender, OUT))
        sender_payers = set(list_neighbors(sender, IN))
        receiver_payees = set(list_neighbors(receiver, OUT))
        receiver_payers = set(list_neighbors(receiver, IN))
        sender_neighbors = sender_payees | sender_payers
        return {
            GraphColumn.TRIANGLES: (
                len(receiver_payees & sender_neighbors) + len(receiver_payers & sender_neighbors)
            ),
            GraphColumn.BIPARTITE: count_four_cycles(receiver_payers, OUT, sender_payees),
            GraphColumn.GATHERED: count_four_cycles(receiver_payers, IN, sender_payers),
            GraphColumn.SCATTERED: count_four_cycles(receiver_payees, IN, sender_payees),
        }

    def _compute_path_values(self, payment):
        forward_depths = self._search_paths(payment, OUT)
        backward_depths = self._search_paths(payment, IN)
        cycle_lengths = [
            forward_depths[account] + backward_depths[account] + 1
            for account in forward_depths.keys() & backward_depths.keys()
        ]
        return {
            GraphColumn.LAYERS_AFTER: max(forward_depths.values()),
            GraphColumn.LAYERS_BEFORE: max(backward_depths.values()),
            GraphColumn.CYCLE_LENGTH: min(cycle_lengths, default=0),
        }

    def _search_paths(self, payment, direction):
        """Return the depth of each account that a path in time order reaches."""
        origin = payment.parties[1 - direction]
        depths = {origin: 0}
        queue = [(origin, payment.time)]
        for account, time in queue:
            edges = self._list_edges(payment, account, direction)
            if direction == OUT:
                edges = [edge for edge in edges if edge[0].time >= time]
            else:
                edges = [edge for edge in reversed(edges) if edge[0].time <= time]
            for other, neighbor in edges[:MAX_SCANNED_EDGES]:
                has_capacity = len(depths) <= MAX_REACHED_ACCOUNTS
                if has_similar_amount(other, payment) and neighbor not in depths and has_capacity:
                    depths[neighbor] = depths[account] + 1
                    queue.append((neighbor, other.time))
        return depths


def has_similar_amount(left, right):
    smaller, larger = sorted([left.normalized_amount, right.normalized_amount])
    return larger <= 2 * smaller
