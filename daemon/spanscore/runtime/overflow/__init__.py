"""Queues in Kafka for the work of whatever cannot keep up, so that it holds up nothing else.

Work stays in memory while its evaluator or sink keeps up. Once one has more than a second's work waiting,
its further work goes to a topic of its own, and the source's offsets move on. A judge always overflows.

`writers` puts work in, `readers` runs a stage for each topic that holds any, and `records` has the format.
"""
