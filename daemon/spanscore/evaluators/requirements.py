"""Which third-party packages an evaluator declares. Its code is parsed here, never run."""

import ast
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from spanscore.evaluators.source import EvaluatorFiles, PythonSource
from spanscore.tasks.evaluator import CannotLoad
from spanscore_sandbox.conventions import CONVENTIONS

_VENDOR_SDKS = frozenset(sdk for convention in CONVENTIONS.values() for sdk in convention.sdks)
_PACKAGE_OF = {"bs4": "beautifulsoup4", "cv2": "opencv", "PIL": "pillow", "sklearn": "scikit-learn"}
_OVERRIDE = "packages listed under the evaluator's `requirements:` take this file's place"


def declared_requirements(source: PythonSource) -> tuple[str, ...]:
    """Normalised and sorted. Each is a name on the package index, with its extras and versions."""
    if source.is_builtin:
        return source.requirements
    code = EvaluatorFiles(source.path, ())
    listed = [_parse(text, "requirements") for text in source.requirements]
    found = [each for path, tree in code.trees.items() for each in _from_decorators(path, tree)]
    for folder in _folders(source):
        if undeclared := {
            name: need for name, need in code.missing.items() if not _providers(name, listed + found)
        }:
            found += _from_folder(folder, undeclared, is_own=folder == source.path.parent)
            if folder == source.path.parent and (folder / "requirements.txt").is_file():
                break
    # A project lists its platform's SDK as a matter of course, and mostly the stand-ins will do.
    needed = {each.name for name in code.missing for each in _providers(name, found)}
    found = [each for each in found if each.name not in _VENDOR_SDKS - needed]
    applicable = (each for each in listed + found if each.marker is None or each.marker.evaluate())
    return tuple(sorted(set(map(_normalised, applicable))))


def _folders(source: PythonSource) -> Iterator[Path]:
    """The evaluator's folder, and those above it as far as the config's."""
    yield source.path.parent
    top = Path(os.path.abspath(source.config_folder))
    yield from (each for each in Path(os.path.abspath(source.path)).parents[1:] if each.is_relative_to(top))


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


def _normalised(requirement: Requirement) -> str:
    extras = ",".join(sorted(map(canonicalize_name, requirement.extras)))
    return f"{requirement.name}{extras and f'[{extras}]'}{requirement.specifier}"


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


def _from_folder(folder: Path, imported: dict[str, bool], is_own: bool) -> list[Requirement]:
    """Reads requirements.txt or pyproject.toml. Of an application's file, it takes only what is imported."""
    path = folder / "requirements.txt"
    try:
        if path.is_file():
            lines = list(_lines(path.read_text("utf-8-sig")))
            named = _named_by(imported, [text for _, text in lines], path)
            if not is_own and all(
                _providers(name, named) for name, is_needed in imported.items() if is_needed
            ):
                return named
            return [_parse(text, f"{path}:{number}", _OVERRIDE) for number, text in lines]
        path = folder / "pyproject.toml"
        match tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else None:
            case {"project": {"dependencies": [*dependencies]}}:
                return _named_by(imported, list(map(str, dependencies)), path)
        return []
    except UnicodeDecodeError:
        raise CannotLoad(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise CannotLoad(f"{path} cannot be read: {error}; {_OVERRIDE}") from None


def _named_by(imported: Iterable[str], texts: list[str], path: Path) -> list[Requirement]:
    listed = []
    for text in texts:
        with suppress(InvalidRequirement):
            listed.append(Requirement(text))
    wanted = [requirement for name in imported for requirement in _providers(name, listed)]
    return [_parse(str(requirement), str(path), _OVERRIDE) for requirement in wanted]


def _providers(module: str, requirements: list[Requirement]) -> list[Requirement]:
    """The requirements that may provide a module, by name: for `yaml`, `yaml` itself, or else `pyyaml`."""
    name = canonicalize_name(_PACKAGE_OF.get(module, module))
    similar = [each for each in requirements if name in canonicalize_name(each.name)]
    return [each for each in similar if name == canonicalize_name(each.name)] or similar


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.splitlines(), 1):
        if written := re.sub(r"(?:^|\s)#.*", "", line).strip():
            yield number, written
