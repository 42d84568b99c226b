def evaluate(log):
    raise AssertionError("Orq calls the last function")


def roles(log):
    assert log["reference"] is None and log.get("reference", "") == "" and log["retrievals"] == []
    return len(log["messages"]) + (log["input"] in log["output"])
