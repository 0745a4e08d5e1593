"""Chart geometry: from data to the SVG coordinates that the `chart` template macro draws."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from amlscore.reports.formatters import format_compact_number

# Lengths are in SVG user units.
_SIZE = (440, 270)
_WIDE_SIZE = (900, 230)
_TOP_MARGIN = 10
_RIGHT_MARGIN = 18
_BOTTOM_MARGIN = 40
_LEFT_MARGIN = 58
_MAX_BAR_WIDTH = 48
_BAR_FILL_FRACTION = 0.8
_TARGET_TICK_COUNT = 5

type ColorRole = Literal["main", "second", "muted", "accent"]
type SeriesStyle = Literal["line", "dashes", "dots", "bars"]


class Axis(NamedTuple):
    label: str
    low: float
    high: float
    ticks: dict[float, str]  # the label of each tick value
    is_logarithmic: bool = False

    def scale_values(self, values: Sequence[float], start: float, end: float) -> list[float]:
        """Clip `values` to the axis, and map `low` to coordinate `start` and `high` to `end`."""
        points = np.clip(np.array([self.low, self.high, *values], float), self.low, self.high)
        if self.is_logarithmic:
            points = np.log(points)
        fractions = (points[2:] - points[0]) / (points[1] - points[0])
        return (start + fractions * (end - start)).round(1).tolist()


class Series(NamedTuple):
    label: str  # a series with an empty label is omitted from the legend
    x: Sequence[float]
    y: Sequence[float | None]  # a point with None is omitted
    style: SeriesStyle = "line"  # bars are one unit of x wide
    color: ColorRole = "main"


class SvgPath(NamedTuple):
    label: str
    style: SeriesStyle
    color: ColorRole
    commands: str  # the `d` attribute


class PlotArea(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


class Chart(NamedTuple):
    title: str
    width: int
    height: int
    plot_area: PlotArea
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]  # coordinate and label
    y_ticks: list[tuple[float, str]]
    paths: list[SvgPath]


def build_chart(
    title: str, x_axis: Axis, y_axis: Axis, series: Sequence[Series], *, wide: bool = False
) -> Chart:
    """Lay out `series` on the two axes. A `wide` chart spans the page, and others half of it."""
    width, height = _WIDE_SIZE if wide else _SIZE
    area = PlotArea(
        left=_LEFT_MARGIN,
        top=_TOP_MARGIN,
        right=width - _RIGHT_MARGIN,
        bottom=height - _BOTTOM_MARGIN,
    )
    x_coordinates = x_axis.scale_values(list(x_axis.ticks), area.left, area.right)
    y_coordinates = y_axis.scale_values(list(y_axis.ticks), area.bottom, area.top)
    return Chart(
        title=title,
        width=width,
        height=height,
        plot_area=area,
        x_label=x_axis.label,
        y_label=y_axis.label,
        x_ticks=list(zip(x_coordinates, x_axis.ticks.values(), strict=True)),
        y_ticks=list(zip(y_coordinates, y_axis.ticks.values(), strict=True)),
        paths=[_build_path(item, x_axis, y_axis, area) for item in series],
    )


def build_linear_axis(
    label: str,
    low: float,
    high: float,
    format_tick: Callable[[float], str] = format_compact_number,
    min_step: float = 0,
) -> Axis:
    """Return an axis that covers `[low, high]`, with ticks labelled by `format_tick`.

    The distance between ticks is 1, 2 or 5 times a power of ten, and at least `min_step`.
    """
    target_step = max((high - low) / _TARGET_TICK_COUNT, min_step) or 0.01
    power = 10.0 ** math.floor(math.log10(target_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= target_step)
    last_index = math.ceil(high / step - 1e-9)
    first_index = min(math.floor(low / step + 1e-9), last_index - 1)
    ticks = [round(index * step, 12) for index in range(first_index, last_index + 1)]
    return Axis(label, ticks[0], ticks[-1], {tick: format_tick(tick) for tick in ticks})


def build_count_axis(label: str, max_count: float) -> Axis:
    """Return an axis from 0 to at least `max_count`, with integer ticks."""
    return build_linear_axis(label, 0, max(max_count, 1), min_step=1)


def build_fraction_axis(label: str) -> Axis:
    """Return an axis from 0% to 100%."""
    return build_linear_axis(label, 0, 1, format_percent_tick)


def build_log_axis(
    label: str,
    low: float,
    high: float,
    format_tick: Callable[[float], str] = format_compact_number,
) -> Axis:
    """Return a logarithmic axis that covers `[low, high]`, with ticks labelled by `format_tick`."""
    max_exponent = math.ceil(math.log10(high))
    min_exponent = min(math.floor(math.log10(low)), max_exponent - 1)
    step = math.ceil((max_exponent - min_exponent) / (_TARGET_TICK_COUNT + 1))
    ticks = {
        10.0**exponent: format_tick(10.0**exponent)
        for exponent in range(max_exponent, min_exponent - 1, -step)
    }
    return Axis(label, 10.0**min_exponent, 10.0**max_exponent, ticks, is_logarithmic=True)


def build_category_axis(label: str, names: Sequence[str], max_tick_count: int = 10) -> Axis:
    """Return an axis with `names[i]` at value `i`, and at most `max_tick_count` labels."""
    tick_indices = range(0, len(names), math.ceil(len(names) / max_tick_count))
    return Axis(label, -0.5, len(names) - 0.5, {index: names[index] for index in tick_indices})


def format_percent_tick(fraction: float) -> str:
    """Format `fraction` as a percentage without trailing zeros."""
    return f"{100 * fraction:f}".rstrip("0").rstrip(".") + "%"


def _build_path(series: Series, x_axis: Axis, y_axis: Axis, area: PlotArea) -> SvgPath:
    values = [(x, y) for x, y in zip(series.x, series.y, strict=True) if y is not None]
    x_coordinates = x_axis.scale_values([x for x, _ in values], area.left, area.right)
    y_coordinates = y_axis.scale_values([y for _, y in values], area.bottom, area.top)
    points = list(zip(x_coordinates, y_coordinates, strict=True))
    if not points:
        commands = ""
    elif series.style == "bars":
        unit_width = (area.right - area.left) / (x_axis.high - x_axis.low)
        half_width = round(min(_BAR_FILL_FRACTION * unit_width, _MAX_BAR_WIDTH) / 2, 2)
        commands = "".join(
            f"M{x - half_width:.2f} {area.bottom}V{y}h{2 * half_width}V{area.bottom}z"
            for x, y in points
        )
    elif series.style == "dots":
        # A segment of length 0 with a round line cap is drawn as a dot.
        commands = "".join(f"M{x} {y}h0" for x, y in points)
    else:
        commands = "M" + "L".join(f"{x} {y}" for x, y in points) + "h0"
    return SvgPath(label=series.label, style=series.style, color=series.color, commands=commands)
