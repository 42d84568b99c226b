from tests.chaos import faults
from tests.chaos.runs import disturbed, undisturbed
from tests.chaos.traffic import write_backlog


def test_a_run_under_faults_gives_the_scores_of_an_undisturbed_one(tmp_path, apache_kafka, monkeypatch):
    monkeypatch.setattr("tests.chaos.cluster.REPLICAS", 2)
    backlog = write_backlog(apache_kafka, 6000, least_bytes=0)
    expected = undisturbed(tmp_path / "undisturbed", apache_kafka, backlog)
    chosen = faults.kill, faults.sink_outage, faults.reload, faults.send_poison
    assert disturbed(tmp_path / "disturbed", apache_kafka, backlog, expected, 1, chosen) == []
