"""Assembles spans into traces, and traces into sessions. Every decision is handed the time.

A *window* is one trace or one session. The same assembler builds both, from *items*: a trace's items are its
spans, and a session's are its *turns*, which are traces that have closed.

    spans ─► routing ─► assembler ─► closing ─► tasks with scope: trace
                                        └─► assembler ─► closing ─► tasks with scope: session

Time is *record time*, from Kafka's timestamps, so a backlog gives the same windows as live traffic. Each
source partition sends *watermarks*, and an assembler advances to the lowest of them.

Read in this order:

1. `records`: what an assembler is sent. `routing` makes items of spans, and `record_time` stamps them.
2. `state`: what it knows. `OpenWindow.deadline` says when a window closes. Content waits in the `store`.
3. `assembler`: from items and watermarks to closed windows. `gaps` says which of those may lack something.
4. `closing`: offers each closed window to the tasks, and makes a turn of each trace.
5. `trace` and `session`: what a path reads.

`stream` drives this for the daemon, and `stored` for the other commands.
"""
