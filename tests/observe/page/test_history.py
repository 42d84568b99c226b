from spanscore.observe.page.history import Sample, TrendLine, Trends


def test_a_group_that_was_retired_and_came_back_starts_its_trend_again():
    line = TrendLine("support", "quality", None, "quality", "score", "v1")
    totals = [{line: (10, 10)}, {line: (10, 10)}, {}, {line: (11, 0)}]
    trends = Trends([Sample(time, 0, each) for time, each in enumerate(totals)])
    assert [mean for _, mean in trends.moving_mean(line)] == [None, None, 0]
