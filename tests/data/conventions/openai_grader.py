def words(text):
    return text.split()


def grade(sample: dict, item: dict) -> float:
    assert sample["output_json"] is None and sample["output_tools"][0]["function"]["name"] == "map"
    return len(words(sample["output_text"])) / len(item["tenant"])
