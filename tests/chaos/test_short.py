from tests.chaos.runs import disturbed, undisturbed
from tests.chaos.traffic import write_backlog


def test_a_run_under_every_kind_of_fault_gives_the_scores_of_an_undisturbed_one(tmp_path, apache_kafka):
    backlog = write_backlog(apache_kafka, 40_000)
    expected = undisturbed(tmp_path / "undisturbed", apache_kafka, backlog)
    assert disturbed(tmp_path / "disturbed", apache_kafka, backlog, expected, seed=1) == []
