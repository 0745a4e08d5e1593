"""Compute the reasons of many alerts, and select those to report."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from amlscore.alerts.cases.shape import Pattern, Role
from amlscore.alerts.history import TransactionHistory
from amlscore.alerts.reasoning.activity import iterate_activities
from amlscore.alerts.reasoning.activity_reasons import ActivityReasons
from amlscore.alerts.reasoning.column_reasons import ColumnReasons, ReferenceData
from amlscore.alerts.reasoning.query import Reason, ReasonQuery, describe_transaction
from amlscore.alerts.reasoning.text import format_count
from amlscore.alerts.reasoning.topics import DEFAULT_TOPICS, Topic, TopicKind

REASON_COUNT = 3
_MIN_CASE_SIZE = 3
_PATTERN_PHRASES = {
    "bipartite": "a bipartite pattern",
    "layering": "a layering pattern",
    "structuring": "a structuring pattern",
}
_SINGLE_KINDS = {TopicKind.AMOUNT, TopicKind.INACTIVITY}  # These state the top transaction.
# These often weigh most in the model, but say least about the money, so they come last.
_CONTEXT_KINDS = {TopicKind.CASE, TopicKind.TYPE, TopicKind.ATTRIBUTE}
# These are reported only if the top transaction is among the payments that they count.
_INCIDENTAL_KINDS = {TopicKind.CROSS_BORDER, TopicKind.ROUND_AMOUNTS}
_MAX_OVERLAP = 0.7

type ReasonFunction = Callable[[Topic], Reason | None]


def select_reasons(
    queries: Sequence[ReasonQuery], history: TransactionHistory, reference: ReferenceData
) -> list[list[tuple[Topic, Reason]]]:
    """Return one to `REASON_COUNT` reasons for each of `queries`.

    The topic of the subject's role in its case comes first, then the query's own topics, then
    `DEFAULT_TOPICS`. A topic is reported if its value is unusual, and if it counts other
    transactions than the reasons before it.
    """
    results: list[list[tuple[Topic, Reason]]] = [[] for _ in queries]
    for index, compute_reason in _iterate_reason_functions(queries, history, reference):
        query = queries[index]
        results[index] = _select_unusual(query, compute_reason)
        if not results[index]:
            topic = Topic(TopicKind.AMOUNT)
            statement = Reason(describe_transaction(query, history.has_timestamps), False)
            results[index] = [(topic, compute_reason(topic) or statement)]
    return results


def compute_first_reasons(
    queries: Sequence[ReasonQuery], history: TransactionHistory, reference: ReferenceData
) -> list[Reason | None]:
    """Return the reason about each query's first topic, whether or not its value is unusual."""
    results: list[Reason | None] = [None] * len(queries)
    for index, compute_reason in _iterate_reason_functions(queries, history, reference):
        results[index] = compute_reason(queries[index].topics[0])
    return results


def _select_unusual(
    query: ReasonQuery, compute_reason: ReasonFunction
) -> list[tuple[Topic, Reason]]:
    selected: list[tuple[Topic, Reason]] = []
    for topic in dict.fromkeys((*_list_pattern_topics(query), *query.topics, *DEFAULT_TOPICS)):
        reason = compute_reason(topic)
        if reason is None or not reason.is_unusual or (reason.is_low and topic not in query.topics):
            continue
        if topic.kind in _INCIDENTAL_KINDS and query.transaction.row not in reason.rows:
            continue
        if not any(_is_redundant(query, (topic, reason), earlier) for earlier in selected):
            selected.append((topic, reason))
        if len(selected) == REASON_COUNT:
            break
    return sorted(selected, key=lambda item: item[0].kind in _CONTEXT_KINDS)


def _list_pattern_topics(query: ReasonQuery) -> list[Topic]:
    """Return the topics that show what the subject does in its case."""
    position = query.position
    if position is None or position.pattern is None:
        return []
    is_outgoing = query.is_outgoing
    if position.pattern == Pattern.STRUCTURING:
        return [Topic(TopicKind.NEAR_THRESHOLD), Topic(TopicKind.NEAR_THRESHOLD, is_reversed=True)]
    payers = Topic(TopicKind.COUNTERPARTIES, is_reversed=is_outgoing)
    payees = Topic(TopicKind.COUNTERPARTIES, is_reversed=not is_outgoing)
    topics_by_role: dict[str, list[Topic]] = {
        Role.COLLECTOR: [payers],
        Role.DISTRIBUTOR: [payees],
        Role.HUB: [payers, payees],
        Role.INTERMEDIARY: [Topic(TopicKind.FLOW)],
    }
    return topics_by_role.get(position.role, [])


def _is_redundant(query: ReasonQuery, *reasons: tuple[Topic, Reason]) -> bool:
    """Return whether two `reasons` state nearly the same transactions."""
    first, second = (
        {query.transaction.row} if topic.kind in _SINGLE_KINDS else set(reason.rows.tolist())
        for topic, reason in reasons
    )
    return len(first & second) > _MAX_OVERLAP * len(first | second)


def _iterate_reason_functions(
    queries: Sequence[ReasonQuery], history: TransactionHistory, reference: ReferenceData
) -> Iterator[tuple[int, ReasonFunction]]:
    """Yield each query's index and its function, which is valid until the next is yielded."""
    columns = ColumnReasons(history, reference, [query.transaction.row for query in queries])
    pending = defaultdict(list)
    for index, query in enumerate(queries):
        pending[query.party].append(index)

    def bind_query(query: ReasonQuery, activity: ActivityReasons | None) -> ReasonFunction:
        def compute_reason(topic: Topic) -> Reason | None:
            if topic.kind == TopicKind.CASE:
                return _describe_position(query)
            reason = activity.compute_reason(topic) if activity else None
            return reason or columns.compute_reason(query, topic)

        return compute_reason

    if history.start is not None:
        for party, activity in iterate_activities(history, list(pending)):
            for index in pending.pop(party):
                query = queries[index]
                reasons = ActivityReasons(query, activity, history.start, reference.confirmed_rows)
                yield index, bind_query(query, reasons)
    for indices in pending.values():
        for index in indices:
            yield index, bind_query(queries[index], None)


def _describe_position(query: ReasonQuery) -> Reason | None:
    position = query.position
    if position is None or position.transaction_count < 2:
        return None
    article = "an" if position.role[0] in "aeiou" else "a"
    shape = "a group"
    if position.pattern:
        shape = _PATTERN_PHRASES.get(position.pattern, f"a {position.pattern}")
    sentence = (
        f"{query.subject_name} is {article} {position.role} in {shape} of "
        f"{format_count(position.transaction_count, 'transaction')} with "
        f"{format_count(position.party_count, 'named party')} ({position.case_id})"
    )
    is_network = position.transaction_count >= _MIN_CASE_SIZE and position.party_count > 1
    return Reason(sentence, is_network)
