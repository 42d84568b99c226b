import json

from tests.support.daemon import spanscore
from tests.support.otlp import as_json, make_request, make_span
from tests.test_docs import GUIDES, blocks, commands


def test_the_guide_to_frameworks(tmp_path):
    guide = GUIDES["frameworks"]
    config, lines = blocks(guide, "yaml")
    first, again, listing, one = commands(guide, "spanscore")
    own = {"acme.question": "Where is my order?", "acme.reply": "It ships on Monday."}
    request = make_request([make_span(own, trace_id=bytes.fromhex(one[-1]))], {"service.name": "support"})
    (tmp_path / "spans.json").write_bytes(as_json(request))

    def printed(*words):
        done = spanscore(*words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "spanscore.yaml").write_text(config)
    assert printed(*first).endswith(lines)
    (tmp_path / "spanscore.yaml").write_text(config + lines)
    assert blocks(guide, "text")[0] in printed(*again)
    found = {
        line["path"]: line["sample"]
        for line in map(json.loads, printed(*listing, "--format", "jsonl").splitlines())
    }
    assert found["output"] == found["attributes.acme.reply"]
    assert printed(*one).split() == ["answers", "ready", "trace", one[-1]]
