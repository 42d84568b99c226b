"""Which third-party packages an evaluator declares. Its code is parsed here, never run."""

import ast
import re
import sys
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import CannotLoad
from spanscore_sandbox.conventions import CONVENTIONS
from spanscore_sandbox.policy.approved import is_provided, nodes_that_run

_VENDOR_SDKS = frozenset(sdk for convention in CONVENTIONS.values() for sdk in convention.sdks)
_PACKAGE_OF = {"bs4": "beautifulsoup4", "cv2": "opencv", "PIL": "pillow", "sklearn": "scikit-learn"}
_OVERRIDE = "packages listed under the evaluator's `requirements:` take this file's place"


def declared_requirements(source: PythonSource) -> tuple[str, ...]:
    """Normalised and sorted. Each is a name on the package index, with its extras and versions."""
    if source.is_builtin:
        return source.requirements
    trees, imported = _read_code(source.path)
    found = [_parse(text, "requirements") for text in source.requirements]
    for path, tree in trees.items():
        found += _from_decorators(path, tree)
    if undeclared := [name for name in imported if not _providers(name, found)]:
        found += _from_folder(source.path.parent, undeclared)
    return tuple(sorted({_normalised(requirement) for requirement in found if _applies(requirement)}))


def _parse(text: str, place: str, hint: str = "") -> Requirement:
    with suppress(InvalidRequirement):
        if (requirement := Requirement(text)).url is None:
            requirement.name = canonicalize_name(requirement.name)  # uv would read `x.tar.gz` as a file.
            return requirement
    shown = re.sub(r"://\S+", "://...", text)  # A URL may hold a password.
    raise CannotLoad(
        f"{place}: {shown!r} is not a package on the index; write a name and versions, such as "
        f"`textblob>=0.19`, with no URL, path or option{hint and '; '}{hint}"
    )


def _applies(requirement: Requirement) -> bool:
    marker = requirement.marker
    return requirement.name not in _VENDOR_SDKS and (marker is None or marker.evaluate())


def _normalised(requirement: Requirement) -> str:
    extras = ",".join(sorted(map(canonicalize_name, requirement.extras)))
    return f"{requirement.name}{extras and f'[{extras}]'}{requirement.specifier}"


def _read_code(path: Path) -> tuple[dict[Path, ast.Module], set[str]]:
    """The evaluator and the siblings that it reaches, and the third-party modules that these import."""
    trees: dict[Path, ast.Module] = {}
    imported = set()
    pending = [path]
    while pending:
        if (file := pending.pop()) in trees:
            continue
        try:
            trees[file] = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
            continue  # Loading it reports this, with the line.
        for name in _imports(trees[file]):
            if is_provided(name, ()):  # It wins over a file of its name, which may be another evaluator.
                continue
            siblings = [*path.parent.glob(f"{name}.py"), *path.parent.glob(f"{name}/**/*.py")]
            pending += siblings
            if not (siblings or name in sys.stdlib_module_names):
                imported.add(name)
    return trees, imported


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in nodes_that_run(tree):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield from (alias.name.partition(".")[0] for alias in node.names if alias.name != "*")


def _from_decorators(path: Path, tree: ast.Module) -> Iterator[Requirement]:
    constants = {
        ast.unparse(node.targets[0]): node.value for node in tree.body if isinstance(node, ast.Assign)
    }
    decorators = [decorator for node in tree.body for decorator in getattr(node, "decorator_list", ())]
    for keyword in (keyword for decorator in decorators for keyword in getattr(decorator, "keywords", ())):
        if keyword.arg == "requirements":
            place = f"{path}:{keyword.lineno}"
            try:
                written = ast.literal_eval(constants.get(ast.unparse(keyword.value), keyword.value)) or ()
                lines = written if isinstance(written, str) else "\n".join(written)
            except (ValueError, TypeError):
                raise CannotLoad(f"{place}: write `requirements=` as a list of quoted names") from None
            yield from (_parse(text, place) for _, text in _lines(lines))


def _from_folder(folder: Path, imported: list[str]) -> list[Requirement]:
    path = folder / "requirements.txt"
    try:
        if path.is_file():
            lines = _lines(path.read_text("utf-8-sig"))
            return [_parse(text, f"{path}:{number}", _OVERRIDE) for number, text in lines]
        path = folder / "pyproject.toml"
        return _from_project(path, imported) if path.is_file() else []
    except UnicodeDecodeError:
        raise CannotLoad(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise CannotLoad(f"{path} cannot be read: {error}; {_OVERRIDE}") from None


def _from_project(path: Path, imported: list[str]) -> list[Requirement]:
    """Only what the evaluator imports, for the file may well describe a whole application."""
    listed = []
    match tomllib.loads(path.read_text("utf-8-sig")):
        case {"project": {"dependencies": [*dependencies]}}:
            for text in dependencies:
                with suppress(InvalidRequirement):
                    listed.append(Requirement(str(text)))
    wanted = [requirement for name in imported for requirement in _providers(name, listed)]
    return [_parse(str(requirement), str(path), _OVERRIDE) for requirement in wanted]


def _providers(module: str, requirements: list[Requirement]) -> list[Requirement]:
    """Goes by name: `yaml` comes from `yaml` if that is listed, and otherwise from `pyyaml`."""
    name = canonicalize_name(_PACKAGE_OF.get(module, module))
    similar = [each for each in requirements if name in canonicalize_name(each.name)]
    return [each for each in similar if name == canonicalize_name(each.name)] or similar


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if written := re.sub(r"(?:^|\s)#.*", "", line).strip():
            yield number, written
