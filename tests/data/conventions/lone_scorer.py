def find_violations(text):
    return [word for word in ("Paris", "Lyon") if word in text]


def policy_scorer(output: str, **kwargs) -> dict:
    violations = find_violations(output)
    return {"score": 0.0 if violations else 1.0, "metadata": {"violations": violations}}


def main():
    print(policy_scorer("Lyon"))


if __name__ == "__main__":
    main()
