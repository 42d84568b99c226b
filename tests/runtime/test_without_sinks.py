def test_a_run_with_no_sink_says_where_its_scores_go(project):
    assert not project.start().logs("no sink")
    project.daemons[0].stop()
    project.configure(sinks=None)
    [warning] = project.start().logs("no sink")
    assert "only to the metrics" in warning["event"]
