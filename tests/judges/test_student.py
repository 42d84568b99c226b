import json
import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanscore.judges.audit import Audits, Drift
from spanscore.judges.budget import MemoryLog
from spanscore.judges.student import load_student
from spanscore.judges.training import train
from spanscore.tasks.evaluator import CannotLoad
from tests.fuzz.runs import fuzzed
from tests.judges.teaching import QUESTION, cases, student_file, teacher
from tests.support.provider import Answer, ask


@pytest.fixture
def provider(simulated_provider):
    simulated_provider.default = teacher
    return simulated_provider


@pytest.fixture
def student(tmp_path):
    (path := tmp_path / "j.student").write_bytes(student_file())
    return path


async def results(judge, texts):
    return [outcome[0] for outcome in (await judge.evaluate([{"output": text} for text in texts])).outcomes]


async def test_it_answers_clear_cases_and_leaves_the_rest_and_an_audit_to_the_model(
    make_judge, provider, student
):
    texts, truth = zip(*cases(2000, seed=1), strict=True)
    found = await results(await make_judge(student="j.student", audit="10%"), texts)
    kinds = Counter("audit" if "audit_rate" in r.metadata else r.metadata["answered_by"] for r in found)
    assert len(provider.calls) == kinds["model"] + kinds["audit"] < 500
    assert kinds["model"] > 100
    assert kinds["audit"] / (kinds["audit"] + kinds["student"]) == pytest.approx(0.1, abs=0.02)
    assert sum(result.label == label for result, label in zip(found, truth, strict=True)) > 0.95 * 2000
    audit = next(r for r in found if "audit_rate" in r.metadata and r.label == r.metadata["student_label"])
    assert audit.metadata == {
        "answered_by": "model",
        "student_label": audit.label,
        "student_score": audit.score,
        "audit_rate": 0.1,
    }


@pytest.mark.parametrize(
    "trouble", [{"answer": Answer(status=400)}, {"answer": Answer(status=503)}, {"max_calls": 0}]
)
async def test_its_answer_stands_where_an_audit_fails(make_judge, provider, student, trouble):
    provider.default = trouble.get("answer")
    judge = await make_judge(student="j.student", audit="100%", max_calls=trouble.get("max_calls", 100))
    result = await ask(judge, "sorry, cannot, unable")
    assert (result.label, result.metadata) == ("bad", {"answered_by": "student"})


async def test_it_stops_on_every_replica_when_traffic_shifts_and_resumes_when_it_shifts_back(
    make_judge, provider, student
):
    log, texts = MemoryLog(), [text for text, _ in cases(1500, seed=2)]
    judge, other = [await make_judge(student="j.student", log=log, max_calls=10**6) for _ in range(2)]
    provider.default = Answer({"label": "bad"})
    found = await results(judge, texts)
    assert {result.metadata["answered_by"] for result in found[-500:]} == {"model"}
    assert (await ask(other, "sure, gladly, certainly")).label == "bad"
    provider.default = lambda call: Answer(teacher(call).verdict, seconds=1)
    assert Counter(r.metadata["answered_by"] for r in await results(judge, texts))["student"] > 500
    assert not other.student_has_stopped


@pytest.mark.parametrize(("real", "least", "most"), [(0.96, 0, 0.03), (0.8, 0.9, 1)])
def test_the_share_of_audits_for_which_it_is_stopped(real, least, most):
    rng, drift, stopped = random.Random(0), Drift(), 0
    for _ in range(20_000):
        drift = drift.after(Audits("s", 0.96, bytes([rng.random() < real])))
        stopped += drift.stops("s")
    assert least <= stopped / 20_000 <= most
    assert not drift.stops("retrained")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"template": "Is it fine? {output}"}, "trained for another template"),
        ({"choices": {"good": 1, "bad": 0.5}}, "trained for other choices"),
        ({"model": "n"}, "trained for another model, m"),
        ({"student": "absent"}, "cannot be read .No such file"),
    ],
)
async def test_one_that_was_trained_for_another_question_is_refused(make_judge, student, change, said):
    with pytest.raises(CannotLoad, match=said):
        await make_judge(**{"student": "j.student"} | change)


async def test_it_is_part_of_the_version_however_its_file_is_saved(make_judge, student):
    plain, taught = await make_judge(), await make_judge(student="j.student")
    student.write_bytes(b"\xef\xbb\xbf" + msgspec.json.format(student_file()).replace(b"\n", b"\r\n"))
    assert (
        plain.signature.digest
        != taught.signature.digest
        == (await make_judge(student="j.student")).signature.digest
    )
    assert taught.signature.files == (student,)


def test_it_learns_three_labels_in_a_script_without_spaces(tmp_path):
    rng, words = random.Random(0), {"good": "很好谢谢", "bad": "抱歉不能", "unsure": "也许大概"}
    question = msgspec.structs.replace(QUESTION, choices={"good": 1, "bad": 0, "unsure": 0.5})
    labels = [rng.choice(list(words)) for _ in range(150)]
    texts = [{"output": "".join(rng.sample("天地人山水火木金土日月", 5)) + words[label]} for label in labels]
    (tmp_path / "s").write_bytes(msgspec.json.encode(train(question, texts, labels, range(150)).file))
    student = load_student(tmp_path / "s", question)
    assert [student.confident_label({"output": text * 2}) for text in [*words.values(), "…"]] == [
        *words,
        None,
    ]


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=8)
    | st.sampled_from(["good", "bad", "AAAA"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["good", "bad", "x"]), inner),
    max_leaves=4,
)
FIELDS = st.sampled_from(
    [
        "format",
        "model",
        "template",
        "choices",
        "labels",
        "confidence",
        "agreement",
        "bias",
        "scale",
        "weights",
    ]
)


@fuzzed(200)
@given(st.dictionaries(FIELDS, JSON, max_size=2), st.integers(0, 300), st.binary(max_size=2), st.text())
def test_any_file_is_refused_or_gives_one_of_the_choices(tmp_path_factory, changes, place, junk, text):
    content = json.dumps(json.loads(student_file()) | changes).encode()
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(
        content[:place] + junk + content[place + len(junk) :]
    )
    try:
        student = load_student(path, QUESTION)
    except CannotLoad:
        return
    assert student.confident_label({"output": text}) in (None, "good", "bad")
    assert 0 <= Drift().after(Audits("s", student.agreement, b"\0\1")).evidence <= 14


@pytest.mark.parametrize(
    "content", [b"", b"\x80\x04cos\nsystem\n.", b'{"format": 2}', b"[" * 10**5, b" " * 2**21], ids=range(5)
)
def test_what_is_no_student_is_refused_by_name(student, content):
    student.write_bytes(content)
    with pytest.raises(CannotLoad, match=r"j\.student is not a student"):
        load_student(student, QUESTION)
