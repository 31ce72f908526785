"""The comparison's page: one HTML file with no script, in the report's style."""

from collections import defaultdict

from imagepipeline.comparing.leaderboard import Leaderboard
from imagepipeline.report.charts import Axis, Chart
from imagepipeline.report.rendering import templates

_SAME_SPOT = 14
"""Points closer than this many pixels share a caption."""


def render(leaderboard: Leaderboard) -> str:
    rows = leaderboard.rows
    scores = [row.standing.score for row in rows]
    chart = Chart(
        Axis.around([0, max(row.seconds for row in rows)]),
        Axis.around([max(min(scores) - 0.01, 0), min(max(scores) + 0.01, 1)]),
        {},
    )
    points = [(chart.across(row.seconds), chart.down(row.standing.score)) for row in rows]
    captions: dict[tuple[float, float], list[int]] = defaultdict(list)
    for number, (x, y) in enumerate(points, 1):
        near = (spot for spot in captions if max(abs(spot[0] - x), abs(spot[1] - y)) < _SAME_SPOT)
        captions[next(near, (x, y))].append(number)
    ends = [end for row in rows for end in (row.standing.difference.low, row.standing.difference.high)]
    return (
        templates()
        .get_template("compare.html")
        .render(
            leaderboard=leaderboard,
            chart=chart,
            points=points,
            captions=captions,
            gaps=Axis.around([*ends, 0.01]),
        )
    )
