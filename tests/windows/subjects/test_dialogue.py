"""The question and the answer, where a framework records a dump in their place."""

import json

import pytest

from spanscore.tasks.paths import parse_path
from tests.support.traces import step, trace_of

ASKED = "Where is my order?"
REPLY = "Your order was refunded. It's on its way back to your card."
SORRY = "Sorry, I cannot help with that."
CHUNKS = ["Your order was ref", "unded. It's on its", " way back to your card."]
SAME = object()
CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"order": "A-1"}'}}


def text_of(dump):
    return dump if isinstance(dump, str) else json.dumps(dump)


def call(number, parent, asked=ASKED, reply=REPLY, **more):
    message = {"role": "assistant", "content": reply} if isinstance(reply, str) else reply
    return step(
        number,
        parent,
        "LLM",
        says=(json.dumps([{"role": "user", "content": asked}]), json.dumps(message)),
        **more,
    )


def around(dump, *inner, side="output", kind="CHAIN", **root):
    says = (None, text_of(dump)) if side == "output" else (text_of(dump), None)
    return trace_of(step(1, 0, kind, says=says, lasts=50, **root), *(inner or [call(2, 1)]))


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ANSWERS = {
    "plain text that the application rewrote": (SORRY, SORRY),
    "text that only looks like code": ("Call(me) = maybe [1]", SAME),
    "markup": ("<Button size=2>Pay</Button>", SAME),
    "a link": ('["Returns"](https://shop.example)', SAME),
    "text after JSON": ('{"a": 1} is what I found', SAME),
    "an equation": ("x=5 y=3 solves it", SAME),
    "a quoted reply": (json.dumps(REPLY), REPLY),
    "a role before the reply": (f"assistant: {REPLY}", REPLY),
    "thinking before the reply": (f"<think>Hm.</think>\n{SORRY}", SORRY),
    "bytes": (repr(json.dumps({"answer": REPLY}).encode()).replace("\\'", "'"), REPLY),
    "Go's struct": (f"&{{Answer:{REPLY} Status:200}}", REPLY),
    "Rust's result": (f'Ok(Reply {{ text: "{REPLY}", tokens: 3 }})', REPLY),
    "Ruby's object": (f'#<Chat::Message:0x01 @role=:assistant, @content="{REPLY}">', REPLY),
    "JavaScript's object with other words": (f'{{ shown: "{SORRY}", model: "{REPLY}" }}', None),
    "a remark around the reply": (f"Note (beta): {REPLY} (by a model)", SAME),
    "the reply as a link": (f"[{REPLY}](https://shop.example)", SAME),
    "the name of a .NET class": ("Microsoft.SemanticKernel.FunctionResult", REPLY),
    "what could not be serialized": ("<not serializable object of type: Response>", REPLY),
    "any key": ({"bot_says": REPLY, "took": 3, "id": "r-1"}, REPLY),
    "a deep key": ({"status": "success", "data": {"results": [{"body": REPLY}]}}, REPLY),
    "a status under a plain key": ({"result": "success", "text": REPLY}, REPLY),
    "a status message": ({"message": "The request was completed", "data": {"reply": REPLY}}, REPLY),
    "a tuple": ([REPLY, 200], REPLY),
    "JSON inside JSON": ({"statusCode": 200, "body": json.dumps({"said": REPLY})}, REPLY),
    "state beside it": ({"question": ASKED, "generation": REPLY, "documents": ["Some text here."]}, REPLY),
    "reasoning beside it": ({"reasoning": "I looked it up.", "said": REPLY}, REPLY),
    "sources beside it": ({"said": REPLY, "sources": [{"text": "Refunds take five days."}]}, REPLY),
    "its first sentence": ({"shown": "Your order was refunded."}, "Your order was refunded."),
    "a disclaimer after it": ({"shown": f"{REPLY}\nNo warranty."}, f"{REPLY}\nNo warranty."),
    "thinking inside it": ({"answer": f"<think>Hm.</think>{REPLY}"}, REPLY),
    "markup put into it": ({"answer": f"**{REPLY[:10]}**{REPLY[10:]}"}, f"**{REPLY[:10]}**{REPLY[10:]}"),
    "a word of the reply": ({"status": "refunded"}, SAME),
    "a word of the reply under a plain key": ({"result": "refunded"}, SAME),
    "a phrase of the reply": ({"note": "on its way", "order": 7}, SAME),
    "an empty list": ([], SAME),
    "a replaced reply": ({"answer": "Sorry", "draft": REPLY}, "Sorry"),
    "a replaced reply under a plain key": ({"response": SORRY, "raw": REPLY}, SORRY),
    "a replaced reply in a chat": ({"messages": [said("assistant", REPLY)], "answer": SORRY}, SORRY),
    "a replaced reply with no plain key": ({"shown": SORRY, "model": REPLY}, None),
    "a replaced reply that is gone": ({"answer": SORRY}, SAME),
    "a withheld reply": ({"answer": None, "llm": REPLY}, None),
    "an emptied reply": ({"response": "", "llm": REPLY}, None),
    "a blocked reply": ({"blocked": True, "text": REPLY}, None),
    "a blocked status": ({"status": "BLOCKED", "text": REPLY}, None),
    "other words beside the model's": ({"shown": SORRY, "raw": REPLY}, None),
    "a log of the chat": ({"log": f"User: {ASKED}\nBot: {REPLY}"}, REPLY),
    "only a draft": ({"draft": REPLY}, None),
    "a masked reply": ({"answer": "****", "llm": REPLY}, None),
    "a chat": ({"messages": [said("user", ASKED), said("assistant", SORRY)]}, SORRY),
    "a chat in a node": ({"agent": {"messages": [said("user", ASKED), said("assistant", REPLY)]}}, REPLY),
    "a chat that ends with the user": ({"messages": [said("assistant", REPLY), said("user", "Hm?")]}, None),
    "a chat that is paused": ({"messages": [said("assistant", "Let me see.", tool_calls=[CALL])]}, None),
    "a repr": (f"Result(text={REPLY!r}, usage=Usage(total=3), when=<Mode.FAST: 'fast'>)", REPLY),
    "a repr with a position": (f"Result({REPLY!r}, ok=True)", REPLY),
    "a dict's repr": (repr({"role": "assistant", "text": REPLY}), REPLY),
    "Pydantic's str": (f"content={REPLY!r} additional_kwargs={{}} id='run-1'", REPLY),
    "a Java record": (f"ChatResult[text={REPLY}, tokens=12]", REPLY),
    "LangChain4j": (f'Response {{ content = AiMessage {{ text = "{REPLY}" tools = null }} }}', REPLY),
    "a repr of a replaced reply": (f"Result(answer={SORRY!r}, draft={REPLY!r})", SORRY),
    "a repr of something else": ("Refund(status='denied', amount=5)", None),
    "a repr of other words": (f"Refusal(why={SORRY!r})", None),
    "a cut repr": (f"StopEvent(result=Output(text={REPLY[:30]!r}"[:-1] + "...", REPLY),
    "cut JSON": (json.dumps({"state": {"id": 1, "said": REPLY}})[:50], REPLY),
    "JSON cut before the reply": (json.dumps({"messages": [said("user", ASKED)]})[:-9], REPLY),
    "cut JSON of a replaced reply": (json.dumps({"answer": SORRY})[:-8], None),
    "JSON cut after a replaced reply": (json.dumps({"answer": SORRY, "n": [1, 2]})[:-4], SORRY),
    "a generator": ("<async_generator object run at 0x7f5fd56cb030>", REPLY),
    "a response object": ("<starlette.responses.StreamingResponse object at 0x7f5fd56cb030>", REPLY),
    "a failed response": ("<Response [403]>", None),
    "a stream in a dump": ({"response": "", "stream": "<generator object>"}, REPLY),
    "JavaScript's object": ("[object ReadableStream]", REPLY),
    "JavaScript's stream": ({}, REPLY),
    "Java's object": ("reactor.core.publisher.FluxMap@1b6d3586", REPLY),
    "Reactor's generic": ("System.Runtime.CompilerServices.AsyncIterator`1[System.String]", REPLY),
    "nothing": ("None", REPLY),
    "chunks": (CHUNKS, REPLY),
    "chunks in objects": ([{"type": "token", "value": chunk} for chunk in CHUNKS], REPLY),
    "chunks of messages": ([{"type": "AIMessageChunk", "content": chunk} for chunk in CHUNKS], REPLY),
    "chunks that grow": ([{"text": REPLY[:end]} for end in (5, 20, 99)], REPLY),
    "chunks and then the whole": ([{"content": text} for text in (*CHUNKS, REPLY)], REPLY),
    "lines of JSON": ("\n".join(json.dumps({"token": chunk}) for chunk in CHUNKS), REPLY),
    "frames of text": ("".join(f"data: {chunk}\n\n" for chunk in CHUNKS), REPLY),
    "named frames": (
        "".join(f"event: delta\r\ndata: {json.dumps({'t': chunk})}\r\n\r\n" for chunk in CHUNKS)
        + "data: [DONE]\n\n",
        REPLY,
    ),
    "a list of frames": ([f"data: {json.dumps({'t': chunk})}\n\n" for chunk in CHUNKS], REPLY),
    "Vercel's frames": (
        "".join(f"0:{json.dumps(chunk)}\n" for chunk in CHUNKS) + 'd:{"finishReason":"stop"}',
        REPLY,
    ),
    "frames of a replaced reply": (
        'data: {"delta": "Sorry, I"}\n\ndata: {"delta": " cannot."}\n\n',
        "Sorry, I cannot.",
    ),
}


@pytest.mark.parametrize(("dump", "expected"), ANSWERS.values(), ids=ANSWERS)
def test_the_answer_in_a_dump(dump, expected):
    trace = around(dump)
    assert trace.field("output") == (text_of(dump) if expected is SAME else expected)
    assert trace.members[0].field("output") in (trace.field("output"), None if dump == "None" else SAME)
    assert expected is not None or trace.why_missing("output")


TEMPLATE = f"Use this context: Refunds take five days.\nAnswer {ASKED} in one line."
QUESTIONS = {
    "any key": ({"user": "sam", "utterance": ASKED}, ASKED),
    "arguments": ({"args": ["<App object at 0x7f5fd56cb030>", ASKED], "kwargs": {"stream": True}}, ASKED),
    "context beside it": ({"question": ASKED, "notes": "Refunds take five days."}, ASKED),
    "two parts of the prompt": ({"a": ASKED, "b": "Refunds take five days."}, None),
    "history beside it": ({"past": [said("user", "Hi there, you")], "message": ASKED}, ASKED),
    "a word of it under a plain key": ({"query": "order", "said": ASKED}, ASKED),
    "an instruction beside it": ({"prompt": "Use this context:", "message": ASKED}, None),
    "a question that was rewritten": ({"question": "Order where", "search": ASKED}, "Order where"),
    "a repr": (f"ChatRequest(user='sam', text={ASKED!r})", ASKED),
    "a chat of reprs": ({"messages": [f"source='user' content={ASKED!r}"]}, ASKED),
    "the application's own JSON": ({"order": "A-1", "kind": "context"}, SAME),
    "nothing readable": ({"args": ["<Request object at 0x7f5fd56cb030>"], "kwargs": {}}, TEMPLATE),
    "no arguments": ({"args": [], "kwargs": {}}, TEMPLATE),
}


@pytest.mark.parametrize(("dump", "expected"), QUESTIONS.values(), ids=QUESTIONS)
def test_the_question_in_a_dump(dump, expected):
    trace = around(dump, call(2, 1, TEMPLATE), side="input")
    assert trace.field("input") == (text_of(dump) if expected is SAME else expected)


def test_a_template_gives_way_to_the_question_that_the_search_was_given():
    inner = step(3, 1, "RETRIEVER", says=(ASKED, None)), call(4, 1, f"Context: none\nQuestion: {ASKED}")
    assert trace_of(step(1, 0), step(2, 1, "CHAIN", says=("user-7", "Sam")), *inner).field("input") == ASKED


TICKET = {"category": "refund", "summary": "The customer wants their money back."}


@pytest.mark.parametrize("reply", [json.dumps(TICKET), f"```json\n{json.dumps(TICKET, indent=1)}\n```"])
@pytest.mark.parametrize(
    "dump",
    [TICKET, {"parsed": TICKET, "took": 1}, f"Ticket(category='refund', summary={TICKET['summary']!r})"],
)
def test_a_structured_reply_stays_json(dump, reply):
    output = around(dump, call(2, 1, reply=reply)).field("output")
    assert json.loads(output.removeprefix("```json").strip("`")) == TICKET


def test_a_structured_reply_stays_json_when_added_to_or_given_to_a_tool():
    assert around(TICKET | {"id": 5}, call(2, 1, reply=json.dumps(TICKET))).field("output") == json.dumps(
        TICKET | {"id": 5}
    )
    answer = {"answer": REPLY, "sure": 1}
    final = {"id": "1", "function": {"name": "final_result", "arguments": json.dumps(answer)}}
    assert around(answer, call(2, 1, reply=said("assistant", None, tool_calls=[final]))).field(
        "output"
    ) == json.dumps(answer)


def test_a_reply_that_is_code_stands():
    assert around("Point(x=1)", call(2, 1, reply="Point(x=1)")).field("output") == "Point(x=1)"


def test_a_later_call_for_a_title_is_not_the_answer():
    trace = around(
        {"answer": REPLY, "title": "About a refund"}, call(2, 1), call(3, 1, reply="About a refund")
    )
    assert trace.field("output") == REPLY


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        ({"messages": [said("user", ASKED), said("tool", "It ships on Monday.")]}, "It ships on Monday."),
        ({"last": "It ships on Monday.", "stop": "tool"}, "It ships on Monday."),
        ("<generator object run at 0x7f5fd56cb030>", None),
    ],
)
def test_a_tools_result_is_the_answer_only_where_the_dump_holds_it(dump, expected):
    asks = call(2, 1, reply=said("assistant", "Let me see.", tool_calls=[CALL]))
    assert (
        around(dump, asks, step(3, 1, "TOOL", says=("A-1", "It ships on Monday."))).field("output")
        == expected
    )


def test_a_reply_is_not_the_answer_where_the_application_failed_or_replaced_it():
    failed = trace_of(step(1, 0, status="ERROR"), call(2, 1))
    assert failed.field("output") is None
    assert "the application failed" in failed.why_missing("output")
    guard = step(2, 1, "CHAIN", says=(None, json.dumps({"answer": SORRY})), lasts=5)
    assert trace_of(step(1, 0, lasts=9), guard, call(3, 2)).field("output") == SORRY


def test_a_path_walks_on_in_the_recorded_json():
    trace = around({"answer": REPLY, "status": "refunded"})
    for subject in (trace, trace.members[0], trace.root):
        assert parse_path("output.status").read(subject) == "refunded"
        assert "rest of the path" in subject.why_missing("output")


def test_each_agent_of_a_trace_is_read_by_its_own_calls():
    agents = [step(n, 1, "AGENT", says=(None, "<generator object>"), lasts=2) for n in (2, 5)]
    trace = trace_of(step(1, 0, lasts=9), *agents, call(3, 2, reply="First one."), call(6, 5))
    assert [span["output"] for span in trace.field("spans") if span["span_kind"] == "AGENT"] == [
        "First one.",
        REPLY,
    ]


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (f"StopEvent(result={REPLY!r})", None),
        ("<generator object>", None),
        ('{"raw": "Your ord', None),
        ({"stream": "<generator object>", "n": 1}, None),
        ({"raw": REPLY, "token_usage": {"total": 3}}, REPLY),
        ({"response": REPLY, "nodes": ["<Node(id=1)>"]}, REPLY),
        ({"answer": REPLY, "confidence": 0.9}, SAME),
    ],
)
def test_in_span_scope_no_call_bears_anything_out(dump, expected):
    span = step(1, 0, "AGENT", says=(None, text_of(dump)))
    assert span.field("output") == (text_of(dump) if expected is SAME else expected)
    assert expected or "scope: trace" in span.why_missing("output")


def test_an_inner_agents_answer_is_not_the_users_if_the_request_then_failed():
    agent = step(2, 1, "AGENT", says=(ASKED, REPLY), lasts=20)
    trace = trace_of(step(1, 0, "CHAIN", lasts=50, status="ERROR"), agent, call(3, 2))
    assert trace.field("output") is None
    assert "may not have reached the user" in trace.why_missing("output")


def test_an_agents_words_are_evidence_where_its_call_holds_none():
    agent = step(2, 1, "AGENT", says=(ASKED, REPLY), lasts=20)
    trace = around({"bot_says": REPLY, "took": 3}, agent, step(3, 2, "LLM"))
    assert trace.field("output") == REPLY
    assert json.loads(parse_path("recorded_output").read(trace)) == {"bot_says": REPLY, "took": 3}
