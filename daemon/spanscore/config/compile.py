"""Compiles settings and loaded evaluators into an immutable plan."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from spanscore.config.evaluators import EvaluatorSettings
from spanscore.config.fields import field_rules
from spanscore.config.load import Config
from spanscore.config.problems import BadConfig, Keys, Problem, dotted
from spanscore.config.settings import Settings
from spanscore.config.tasks import BindingSettings, TaskSettings, VariableSettings
from spanscore.spans.subject import Scope
from spanscore.tasks.conditions import Condition, parse_condition
from spanscore.tasks.evaluator import Evaluator, Parameter, Signature
from spanscore.tasks.filters import Filter, parse_filter
from spanscore.tasks.groups import leads_into_content, overlap
from spanscore.tasks.paths import Path, parse_path, path_named
from spanscore.tasks.plan import Binding, CallBudget, Plan, Task, version_of
from spanscore.tasks.quality import Quality
from spanscore.tasks.sampling import Minimum, Sampler
from spanscore.tasks.scores import Origin
from spanscore.tasks.variables import NO_DEFAULT, Variable
from spanscore.util.wording import choose_from
from spanscore_sandbox.results import Result

_SCOPES_OF_FIELD = {"spans": ("trace", "session"), "conversation": ("session",)}
_LABELS_OF_BOOLS = frozenset({"true", "false", "True", "False"})


def compile_plan(
    config: Config, evaluators: Mapping[str, Evaluator], budgets: Mapping[str, CallBudget] | None = None
) -> Plan:
    compiler = _PlanCompiler(config, evaluators, budgets or {})
    tasks = tuple(compiler.task(name, task) for name, task in config.settings.tasks.items())
    root = compiler.filter(("windows", "root"), config.settings.windows.root, "span")
    if compiler.problems:
        raise BadConfig(compiler.problems)
    plan = Plan(tasks, evaluators, field_rules(config.settings.fields), root)
    return plan.joining_logs() if config.settings.kafka and config.settings.kafka.log_topics else plan


@dataclass
class _PlanCompiler:
    config: Config
    evaluators: Mapping[str, Evaluator]
    budgets: Mapping[str, CallBudget]
    problems: list[Problem] = field(default_factory=list)

    def task(self, name: str, task: TaskSettings) -> Task:
        keys, least = ("tasks", name), task.at_least
        used = [self.config.settings.evaluators[binding.use] for binding in task.evaluators]
        group_by = tuple(map(parse_path, task.group_by))
        self._check_groups((*keys, "group_by"), group_by)
        return Task(
            name,
            task.scope,
            Sampler(task.sample, task.seed),
            filter=self.filter((*keys, "filter"), task.filter, task.scope),
            always=self.filter((*keys, "always"), task.always, task.scope),
            scores_incomplete=task.incomplete == "score",
            group_by=group_by,
            bindings=tuple(
                self._binding((*keys, "evaluators", index), binding, name, task)
                for index, binding in enumerate(task.evaluators)
            ),
            at_least=Minimum(parse_path(least.per), least.count, round(least.every * 1e9)) if least else None,
            is_thinned=any(evaluator.judge or evaluator.budget for evaluator in used),
            notes_environment=self.config.settings.sinks.langfuse is not None,
        )

    def filter(self, keys: Keys, text: str | None, scope: Scope) -> Filter | None:
        if text is None:
            return None
        if (parsed := parse_filter(text)).ranges_over_spans and scope == "span":
            fix = "any() and all() range over the spans of a task with `scope: trace` or `scope: session`"
            self.problems.append(self.config.document.wrong_value(keys, fix))
        return parsed

    def _binding(self, keys: Keys, binding: BindingSettings, task_name: str, task: TaskSettings) -> Binding:
        evaluator, settings = self.evaluators[binding.use], self.config.settings.evaluators[binding.use]
        signature = evaluator.signature
        variables = tuple(self._variables(keys, binding, signature, task.scope))
        for variable in variables:
            self._check_scope((*keys, "variables", variable.name), variable, task.scope)
        if binding.each and binding.each not in (names := [variable.name for variable in variables]):
            self._complain(
                (*keys, "each"), f"it names one of the variables; {choose_from(binding.each, names)}"
            )
        mapping = mapping_of(binding, self.config.settings)
        version = version_of(signature, mapping)
        return Binding(
            Origin(
                task.scope, task_name, binding.score_name, binding.use, version, judged=bool(settings.judge)
            ),
            evaluator,
            variables,
            known_words=signature.literals | set(settings.labels) | _LABELS_OF_BOOLS,
            buckets=settings.bucket_bounds(),
            quality=Quality.of(settings.better, settings.threshold, settings.bucket_bounds()),
            max_groups=task.max_groups,
            when=self._condition((*keys, "when"), binding, task),
            budget=self.budgets.get(binding.use),
            mapping=mapping,
            each=binding.each,
            foreseen=tuple(_foreseen(settings, signature)),
        )

    def _check_groups(self, keys: Keys, paths: Sequence[Path]) -> None:
        """Refuses a `group_by` path that holds content because of how `fields` maps attributes."""
        rules = self.config.settings.fields
        mapped = [
            (name, parse_path(p)) for rule in rules for name, of in rule.sources().items() for p in of.path
        ]
        content = [source for name, source in mapped if leads_into_content(parse_path(name))]
        for path in paths:
            sources = [path, *(source for name, source in mapped if name == path.root)]
            if any(leads_into_content(s) or any(overlap(s, other) for other in content) for s in sources):
                self._complain(
                    keys, f"under `fields`, {path.text} holds content, which would show in /metrics"
                )

    def _condition(self, keys: Keys, binding: BindingSettings, task: TaskSettings) -> Condition | None:
        if binding.when is None:
            return None
        earlier = {other.score_name: other for other in task.evaluators[: task.evaluators.index(binding)]}
        try:
            condition = parse_condition(binding.when, list(earlier))
            for name in condition.needs:
                if earlier[name].each or self.config.settings.evaluators[earlier[name].use].judge:
                    raise ValueError(f"it can read only a code evaluator without `each`, which {name} is not")
        except ValueError as error:
            self.problems.append(self.config.document.wrong_value(keys, str(error)))
            return None
        return condition

    def _variables(
        self, keys: Keys, binding: BindingSettings, signature: Signature, scope: Scope
    ) -> Iterator[Variable]:
        names = [parameter.name for parameter in signature.parameters]
        params = self.config.settings.evaluators[binding.use].params
        for name, mapping in binding.variables.items():
            at = (*keys, "variables", name)
            if name in params:
                self._complain(at, f"{name} is already set in the params of {binding.use}; keep one")
            elif name not in names and not signature.takes_any:
                self._complain(at, f"{binding.use} takes no such variable; {choose_from(name, names)}")
            yield self._mapped(at, name, mapping)
        yield from (_self_mapped(p) for p in signature.parameters if p.name not in binding.variables)

    def _mapped(self, keys: Keys, name: str, mapping: VariableSettings) -> Variable:
        if "value" in mapping.model_fields_set:
            return Variable(name, (), default=mapping.value)
        return Variable(
            name,
            tuple(map(parse_path, mapping.path)),
            default=mapping.default if "default" in mapping.model_fields_set else NO_DEFAULT,
            members=self.filter((*keys, "from"), mapping.members, "span"),
            pick=mapping.pick,
        )

    def _check_scope(self, keys: Keys, variable: Variable, scope: Scope) -> None:
        for path in variable.paths:
            scopes = _SCOPES_OF_FIELD.get(path.root, (scope,))
            if scope not in scopes and variable.required and len(variable.paths) == 1:
                self._complain(keys, f"{path.root} needs a task with `scope: {scopes[0]}`")

    def _complain(self, keys: Keys, message: str) -> None:
        self.problems.append(self.config.document.problem(keys, f"{dotted(keys)}: {message}"))


def mapping_of(binding: BindingSettings, settings: Settings) -> bytes:
    """What a binding's version hashes beside its evaluator."""
    variables = {
        name: variable.model_dump(exclude_unset=True) for name, variable in binding.variables.items()
    }
    rules = (rule.model_dump(exclude_unset=True) for rule in settings.fields)
    return msgspec.json.encode([variables, binding.each, *rules], order="sorted")


def _self_mapped(parameter: Parameter) -> Variable:
    paths = tuple(map(parse_path, parameter.paths)) or (path_named(parameter.name),)
    # Platforms default `output` to None, and a span without one must not be scored as empty.
    return Variable(parameter.name, paths, required=parameter.required or parameter.name == "output")


def _foreseen(settings: EvaluatorSettings, signature: Signature) -> Iterator[Result]:
    expected = [example.expect for example in settings.examples if example.expect]
    yield from (Result(e.score, e.label, name=e.name) for e in expected)
    if settings.judge or settings.builtin:
        yield Result(score=0.0)
    if settings.judge:
        yield from (Result(label=choice) for choice in sorted(signature.literals))
    if not any(e.name for e in expected):  # Otherwise `labels` may hold names, and belong to any score.
        yield from (Result(label=label) for label in settings.labels)
