"""Runs the assemblers of `spanscore.windows` on Kafka. Read that package's docstring first, for the terms.

The Collector scatters a trace over partitions, and so over replicas. So items pass through an internal topic,
where all those of one key meet in one partition:

    source topics ─► router ─► GROUP.traces ─► stage ─► GROUP.sessions ─► stage
                                                 └──► GROUP.window-state ◄──┘

Two rules make that safe through crashes and rebalances. A mark never overtakes an item that it vouches for.
And an assembler's state is a function of its partition's records, so whoever reads them again finds the same
windows, with the same ids.

Read in this order:

1. `stages`: builds all of this, for the scopes that the tasks have.
2. Sending. `router` is called by the span stage, and keeps a `progress` for each source partition. `outlet`
   writes items and marks through a `link`, and `aligner` pauses the partitions that run far ahead.
3. Receiving. `stage` feeds each partition's records to its `shard`, and scores what closes.
4. Taking over. `shards` restores a shard from `snapshots`, and from the records since, by `rereading` them.

`formats` has the encoding of records and checkpoints, which docs/kafka.md describes.
"""
