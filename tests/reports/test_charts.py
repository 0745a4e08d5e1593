from hypothesis import given
from hypothesis import strategies as st

from amlscore.reports.html.charts import (
    Series,
    build_chart,
    build_fraction_axis,
    build_linear_axis,
    build_log_axis,
)


@given(st.floats(0, 1e9), st.just(0) | st.floats(1e-3, 1e9))
def test_linear_axis_covers_its_range_with_few_ticks(low, span):
    axis = build_linear_axis("", low, low + span)
    tolerance = 1e-6 * (1 + span)
    assert axis.low < axis.high
    assert 2 <= len(axis.ticks) <= 7
    assert axis.low <= low + tolerance
    assert low + span <= axis.high + tolerance


def test_points_are_clipped_to_the_plot_area():
    series = Series("", [0, 0.5, 0.7, 1], [0, 10, None, 1e9])
    chart = build_chart("", build_fraction_axis(""), build_log_axis("", 1, 100), [series])
    left, top, right, bottom = map(float, chart.plot_area)
    center = f"{(left + right) / 2} {(top + bottom) / 2}"
    assert chart.paths[0].commands == f"M{left} {bottom}L{center}L{right} {top}h0"
