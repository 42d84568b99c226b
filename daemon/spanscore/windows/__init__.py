"""Puts spans together into traces, and traces into sessions. Every decision is handed the time.

A *window* is one trace, or one stretch of a session. The same assembler builds both, from *items*: a trace's
items are its spans, and a session's are its *turns*, which are traces that have closed.

    spans ─► routing ─► assembler ─► closing ─► tasks with scope: trace
                                        └─► assembler ─► closing ─► tasks with scope: session

Time is *log time*, which comes from Kafka's record timestamps, so a backlog gives the windows that live
traffic did. Each source partition sends *marks*, promises that nothing earlier is to come, and the slowest
mark is the assembler's clock. A *gap* is a time up to which items may have been left out: a window that
began in one is incomplete, however whole it looks.

Read in this order:

1. `items`: what an assembler is sent. `routing` makes items of spans, and `log_time` gives them their times.
2. `state`: what it knows. `Open.deadline` is the rule for when a window closes. Content waits in the `store`.
3. `assembler`: from items and marks to closed windows. `gaps` says which of those may lack something.
4. `closing`: offers each closed window to the tasks, and makes a turn of each trace.
5. `trace` and `session`: what a path reads. They share `composite`; `tree` and `dialogue` find the answer.

Three callers drive this: `spanscore.windows.stream` for the daemon, `local` for `backfill`, and `files` for
`eval` and `preview`.
"""
