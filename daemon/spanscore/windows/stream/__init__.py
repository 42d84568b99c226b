"""Runs the assemblers on Kafka. The docstring of `spanscore.windows` has the terms.

The Collector scatters a trace over partitions, and so over replicas. So items are repartitioned through an
internal topic, where all those of one key meet in one partition:

    source topics ─► router ─► GROUP.traces ─► stage ─► GROUP.sessions ─► stage
                                                 └──► GROUP.window-state ◄──┘

Two rules make that safe through crashes and rebalances. A watermark never overtakes an item that it covers.
And an assembler's state is a function of its partition's records, so whoever reads them again finds the same
windows, with the same ids.

1. Sending. The span stage calls the `router`, which writes through `repartition`. `alignment` pauses the
   partitions that run far ahead.
2. Receiving. `stage` feeds each partition's records to its assembler, and scores what closes.
3. Taking over. `partitions` restores an assembler from `snapshots` and from the records since.
"""
