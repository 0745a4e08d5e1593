from itertools import pairwise

import pytest

from amlscore.alerts.cases.shape import PartyGraph, Transfer, classify_pattern


def parse_transfers(text):
    """`ab` is a payment from a to b, `_` an unnamed side, and a final `?` marks it unflagged."""
    return [
        Transfer(
            *(None if name == "_" else name for name in edge[:2]), 100.0, False, "?" not in edge
        )
        for edge in text.split()
    ]


@pytest.mark.parametrize(
    ("edges", "expected"),
    [
        ("ax bx cx dx", "fan-in"),
        ("ax bx cx dx x_", "fan-in"),
        ("xa xb xc xd", "fan-out"),
        ("_x xa xb xc", "fan-out"),
        ("ab bc cd da", "cycle"),
        ("ab ba", "cycle"),
        ("ab bc? cd da", "cycle"),
        ("xa xb xc ay by cy", "scatter-gather"),
        ("ax bx cx xd xe xf", "gather-scatter"),
        ("ax ay bx by cx cy", "bipartite"),
        ("ab bc cd de", "layering"),
        ("_a ab bc c_", "layering"),
        ("ab bc", "pass-through"),
        ("_a a_", "pass-through"),
        ("ab bc?", "pass-through"),
        ("xa xb xc cd? be? af?", "fan-out"),
        ("ab ba bc cd de ed", "layering"),
        ("ax ay bx cy a_ b_ c_", None),
        ("ab", None),
        ("ab ab ab", None),
        ("_a _a _a", None),
        ("aa", None),
        ("__ __", None),
        ("ab cd ef", None),
    ],
)
def test_pattern_follows_the_shape(edges, expected):
    assert classify_pattern(parse_transfers(edges)) == expected


def test_chain_of_unrelated_amounts_has_no_pattern():
    chain = [Transfer(a, b, 10.0**index) for index, (a, b) in enumerate(pairwise("abcd"))]
    assert classify_pattern(chain) is None


def test_repeated_amounts_under_the_threshold_are_structuring():
    deposits = [Transfer(None, "a", 9_500.0, is_near_threshold=True)] * 3
    assert classify_pattern([*deposits, Transfer("a", None, 28_000.0)]) == "structuring"
    assert classify_pattern(deposits[:2]) is None


def test_roles_follow_the_degrees():
    graph = PartyGraph(parse_transfers("ax bx cx xm my yd ye yf"))
    roles = {party: graph.assign_role(party) for party in "axmyd"}
    assert list(roles.values()) == [
        "originator",
        "collector",
        "intermediary",
        "distributor",
        "beneficiary",
    ]
