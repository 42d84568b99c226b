import ast
import subprocess
import sys
from pathlib import Path

import pytest

from spanscore.kafka import internals
from spanscore.kafka.clients import Connection


@pytest.mark.parametrize("place", internals.RELIED_ON)
@pytest.mark.parametrize("change", ["removed", "rewritten"])
def test_a_change_to_what_we_rely_on_is_refused(place, change, monkeypatch):
    monkeypatch.setattr("aiokafka.conn.AIOKafkaConnection", Connection.__base__)
    internals.require_internals()
    path = f"aiokafka.{place.replace(':', '.')}"
    if change == "removed":
        monkeypatch.delattr(path)
    else:
        monkeypatch.setattr(path, lambda: None)

    with pytest.raises(ImportError, match=r"cannot work with aiokafka 0\."):
        internals.require_internals()


def test_it_is_refused_at_import():
    upgraded = (
        "import aiokafka.conn; aiokafka.conn.create_conn = lambda: None; import spanscore.kafka.consumer"
    )

    assert (
        "conn:create_conn"
        in subprocess.run([sys.executable, "-c", upgraded], capture_output=True, text=True).stderr
    )


def test_every_private_name_that_we_use_or_override_is_listed():
    listed = {name for names in internals.RELIED_ON.values() for name in names.split()}
    used = set()
    for path in Path(internals.__file__).parent.glob("*.py"):
        for subclass in ast.walk(ast.parse(path.read_text())):
            if isinstance(subclass, ast.ClassDef) and "Kafka" in "".join(map(ast.unparse, subclass.bases)):
                attributes = [node for node in ast.walk(subclass) if isinstance(node, ast.Attribute)]
                stored = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
                defined = {node.name for node in subclass.body if hasattr(node, "name")}
                inherited = {node.attr for node in attributes if ast.unparse(node.value) == "super()"}
                used |= {node.attr for node in attributes} - stored - defined | inherited

    assert {name for name in used if name.startswith("_") and not name.endswith("__")} - listed == set()
    assert {"_writer", "_coordinator", "_metadata_update"} <= used
