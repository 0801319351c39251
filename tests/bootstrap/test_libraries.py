"""Each operation's libraries are those that its modules import, at once or late, and what those require."""

import ast
import functools
import importlib.metadata
import sys

import pytest
from packaging.requirements import Requirement

from kfp_sagemaker.bootstrap import libraries
from kfp_sagemaker.bootstrap.libraries import normalized
from kfp_sagemaker.core.bundle import bundled
from kfp_sagemaker.operations import NAMES, load_operation
from kfp_sagemaker.step.definition import artifact_type
from support.service import REPOSITORY

pytestmark = pytest.mark.slow  # It parses the whole package.
SOURCE = REPOSITORY / "src"
LOCKED = {normalized(line.partition("==")[0]) for line in bundled(libraries.LOCK).read_text().split()}


def file_of(module):
    path = SOURCE / module.replace(".", "/")
    return next((each for each in (path.with_suffix(".py"), path / "__init__.py") if each.is_file()), None)


@functools.cache
def imports_of(module):
    found = {module.rpartition(".")[0]} - {""}
    for node in ast.walk(ast.parse(file_of(module).read_text())):
        if isinstance(node, ast.Import):
            found |= {each.name for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
    return found


def reached_by(operation):
    """Every module that a step can import. The dispatcher names the operation's only as text."""
    reached, pending = set(), ["kfp_sagemaker.__main__", f"kfp_sagemaker.operations.{operation}"]
    while pending:
        if (module := pending.pop()) not in reached:
            reached.add(module)
            # Only `search` makes a strategy, though `architecture_search` shares the code that journals one.
            is_called = operation == "search" or not module.startswith("kfp_sagemaker.search.strategies.")
            pending += imports_of(module) if file_of(module) and is_called else []
    return reached


@functools.cache
def providers():
    return importlib.metadata.packages_distributions()


def with_requirements(names):
    """The lock leaves out what nothing imports, such as Optuna's databases."""
    found, pending = set(), list(names)
    while pending:
        if (name := normalized(pending.pop())) in LOCKED - found:
            found.add(name)
            required = map(Requirement, importlib.metadata.requires(name) or [])
            pending += [each.name for each in required if not each.marker or each.marker.evaluate()]
    return found


@pytest.mark.parametrize("name", NAMES)
def test_an_operation_gets_exactly_what_it_can_import(name):
    modules = reached_by(name)
    imported = {module.partition(".")[0] for module in modules} - {"kfp_sagemaker", *sys.stdlib_module_names}
    imported -= {"rich"}  # It draws on a terminal, and a pod has none.
    outputs = load_operation(name).outputs.model_fields.values()
    if "HTML" not in map(artifact_type, outputs) and "kfp_sagemaker.operations.train" not in modules:
        imported -= {"jinja2"}
    direct = {normalized(library) for module in imported for library in providers()[module]}
    tables = {"sagemaker-core"} if "kfp_sagemaker.aws.image_tables" in modules else set()
    assert direct <= LOCKED
    assert {*libraries.BOTOCORE, *libraries.for_step(load_operation(name).libraries)} == with_requirements(
        direct
    ) | tables


def test_the_sdks_libraries_lack_none_of_their_own_requirements():
    assert with_requirements(libraries.SDK) <= {
        *libraries.SDK,
        *libraries.BOTOCORE,
        *libraries.for_step(load_operation("gate").libraries),
    }
