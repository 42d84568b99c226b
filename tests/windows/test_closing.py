import msgspec

from spanscore.config.windows import Windows
from spanscore.spans.otlp import shallow_decode
from spanscore.windows.assembler import Assembler
from spanscore.windows.closing import Closing
from spanscore.windows.items import lone_record
from spanscore.windows.records import Item
from spanscore.windows.routing import Routing, decode_logs
from spanscore.windows.store import Store
from tests.support.otlp import make_log, make_logs_request, make_request, make_span
from tests.support.plans import plan_from


def test_an_unfinished_span_that_0_1_0_stored_does_not_cost_a_trace_with_logs(tmp_path):
    plan = plan_from(tmp_path, "t: {scope: trace, sample: 100%, evaluators: [e]}", e=lambda output: ())
    call = make_span({"gen_ai.operation.name": "chat"})
    logs = make_logs_request([make_log(call, "gen_ai.choice", {"message": {"content": "Done."}})])
    items = Routing(plan).items_of([*shallow_decode(make_request([call])), *decode_logs(logs, bool)], 1, 0)
    unfinished = make_span(trace_id=call.trace_id, parent_id=call.span_id, end_ns=0)
    body = msgspec.msgpack.encode((b"", unfinished.SerializeToString()))
    items.append(Item(call.trace_id, unfinished.span_id, 1, 0, 1, call.span_id, body=body))
    assembler = Assembler(Windows().rules("trace"), Store(10**6))
    assembler.add(lone_record(items))
    [closed] = assembler.flush("end")
    assert Closing(plan, "trace", assembler.store, 0).take(closed).field("output") == "Done."
