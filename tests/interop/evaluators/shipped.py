"""The metrics that vendors ship and that ask no model, each with the call that its own docs would make."""

from dataclasses import dataclass, field

ANSWER = "<think>\nFirst, add. Second, check. Done.\n</think>\n<answer>\nThe answer is 42 (B).\n</answer>"
ROW = {
    "input": "What is the capital of France?",
    "output": "The capital is Paris.",
    "expected": "The capital of France is Paris.",
    "retrieved_contexts": ["Paris is the capital.", "Rome is old."],
    "reference_contexts": ["Paris is the capital."],
    "messages": [{"role": "user", "content": "6 x 7?"}, {"role": "assistant", "content": ANSWER}],
    "latency_ms": 1500,
}


@dataclass
class Metric:
    module: str
    name: str
    call: str
    """An expression over `metric`, `params` and the row's columns."""
    params: dict = field(default_factory=dict)
    columns: dict = field(default_factory=dict)
    imports: str = ""

    @property
    def row(self):
        return ROW | self.columns

    def imported(self):
        """A file that only imports it."""
        return f"from {self.module} import {self.name}\n"

    def wrapped(self):
        """A file that calls it from a plain function."""
        used = [name for name in self.row if name in self.call]
        return (
            f"{self.imports}\nfrom {self.module} import {self.name} as metric\nparams = {self.params!r}\n"
            f"def evaluate({', '.join(used)}):\n    return {self.call}\n"
        )


def reward(module, name, truth=None, **params):
    call = "metric(messages=messages, ground_truth=ground_truth, **params)"
    return Metric(f"reward_kit.rewards.{module}", name, call, params, {"ground_truth": truth or said("42")})


def said(text):
    return [{"role": "assistant", "content": text}]


def opik(name, compares=True, columns=(), **params):
    call = f"metric(**params).score(output=output{', reference=expected' * compares})"
    return Metric("opik.evaluation.metrics", name, call, params, dict(columns))


def autoevals(name, **columns):
    return Metric("autoevals", name, f"metric()(output{', expected' * (name != 'ValidJSON')})", {}, columns)


def deepeval(name, **params):
    call = (
        "metric(**params).measure(LLMTestCase(input=input, actual_output=output, expected_output=expected))"
    )
    return Metric("deepeval.metrics", name, call, params, {}, "from deepeval.test_case import LLMTestCase")


def ragas(name, fields="response=output, reference=expected"):
    call = f"metric().single_turn_score(SingleTurnSample({fields}))"
    return Metric("ragas.metrics", name, call, imports="from ragas import SingleTurnSample")


def ragas_collection(name):
    return Metric("ragas.metrics.collections", name, "metric().score(response=output, reference=expected)")


def pydantic(name, **params):
    fields = "output=output, expected_output=expected, duration=latency_ms / 1000"
    call = f"metric(**params).evaluate(SimpleNamespace({fields}))"
    return Metric("pydantic_evals.evaluators", name, call, params, {}, "from types import SimpleNamespace")


CONTEXTS = "retrieved_contexts=retrieved_contexts, reference_contexts=reference_contexts"
PHOENIX = "phoenix.evals.metrics"

VENDORS = {
    "reward-kit": (
        ["reward-kit"],
        [
            reward("accuracy", "accuracy_reward"),
            reward("accuracy_length", "cosine_scaled_accuracy_length_reward"),
            reward("format", "format_reward"),
            reward("format", "format_reward", format_regex="^Paris$"),
            reward("function_calling", "exact_tool_match_reward", {"tool_calls": []}),
            reward(
                "json_schema",
                "json_schema_reward",
                json_content={"a": 1},
                expected_schema={"properties": {"a": {"type": "number"}}},
            ),
            reward("language_consistency", "language_consistency_reward", target_language="en"),
            reward("length", "length_reward", target_length=20),
            reward("length", "cosine_length_reward", max_length=50),
            reward("list_comparison_math_reward", "list_comparison_math_reward", "42"),
            reward("math", "math_reward", "42"),
            reward("multiple_choice_math_reward", "multiple_choice_math_reward", said("(B)")),
            reward("reasoning_steps", "reasoning_steps_reward"),
            reward("reasoning_steps", "sequence_reward"),
            reward("repetition", "repetition_penalty_reward"),
            reward("repetition", "diversity_reward"),
            reward("tag_count", "tag_count_reward", required_tags=["think", "answer"]),
        ],
    ),
    "phoenix": (
        ["arize-phoenix-evals"],
        [
            Metric(PHOENIX, "exact_match", "metric.evaluate({'output': output, 'expected': expected})"),
            Metric(
                PHOENIX, "MatchesRegex", "metric(**params).evaluate({'output': output})", {"pattern": "Par.s"}
            ),
            Metric(
                PHOENIX,
                "PrecisionRecallFScore",
                "metric().evaluate({'output': output, 'expected': expected})",
                columns={"output": ["a", "b", "a"], "expected": ["a", "b", "b"]},
            ),
        ],
    ),
    "opik": (
        ["opik", "nltk", "scipy"],
        [
            opik("Equals"),
            opik("Contains", columns={"expected": "paris"}),
            opik("RegexMatch", False, regex="Par.s"),
            opik("IsJson", False),
            opik("LevenshteinRatio"),
            opik("SentenceBLEU"),
            opik("GLEU"),
            opik("ChrF"),
            opik("JSDivergence"),
            opik("KLDivergence"),
            opik("PromptInjection", False),
            opik("Tone", False),
            opik("SpearmanRanking", columns={"output": ["a", "b", "c"], "expected": ["a", "c", "b"]}),
        ],
    ),
    "autoevals": (
        ["autoevals", "scipy"],
        [
            autoevals("Levenshtein"),
            autoevals("ExactMatch"),
            autoevals("NumericDiff", output=9, expected=10),
            autoevals("JSONDiff", output='{"a": "xy"}', expected='{"a": "xz"}'),
            autoevals("ValidJSON", output='{"a": 1}'),
            autoevals("ListContains", output=["ab", "cd"], expected=["ab", "ce", "fg"]),
        ],
    ),
    "deepeval": (
        ["deepeval"],
        [
            deepeval("ExactMatchMetric"),
            deepeval("PatternMatchMetric", pattern=".*Paris.*"),
        ],
    ),
    "ragas": (
        ["ragas", "rapidfuzz", "sacrebleu"],
        [
            *map(ragas, ("ExactMatch", "StringPresence", "NonLLMStringSimilarity", "BleuScore", "ChrfScore")),
            ragas("NonLLMContextRecall", CONTEXTS),
            ragas("NonLLMContextPrecisionWithReference", CONTEXTS),
            *map(ragas_collection, ("ExactMatch", "StringPresence", "NonLLMStringSimilarity", "BleuScore")),
        ],
    ),
    "pydantic-evals": (
        ["pydantic-evals"],
        [
            pydantic("Equals", value="The capital is Paris."),
            pydantic("EqualsExpected"),
            pydantic("Contains", value="Paris"),
            pydantic("IsInstance", type_name="str"),
            pydantic("MaxDuration", seconds=1),
        ],
    ),
}
