"""Refuses code that an isolated container could not download or install."""

import itertools
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any

from kfp_sagemaker.core.errors import quoted
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.script import REQUIREMENTS, Script

_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[\s=]*(.*)")
_PROJECT = re.compile(r"[A-Za-z0-9][\w.-]*")
_ON_THE_HOST = re.compile(r"([\w.\[\],-]+\s*@\s*)?(file:|/|\$\{)")
_PYTHON_IN_TAG = re.compile(r"-py3(\d+)")
_MINOR_PYTHONS = range(7, 15)  # Those that an image may have, if its tag does not say.


def check_requirements(
    script: Script, environment: Mapping[str, Any], planner: Planner, *, isolated: bool, image: str = ""
) -> None:
    """Refuses a requirements.txt that includes a missing file, or needs an index under isolation."""
    if REQUIREMENTS not in script.texts:
        return
    lines = list(_requirement_lines(script, REQUIREMENTS, set(), planner))
    if isolated and (missing := _to_download(lines, script, environment, image)):
        planner.refuse(
            f"an isolated container cannot download what {REQUIREMENTS} names: {', '.join(missing[:5])}. Put "
            "wheels into source_dir and name those, leave out what the image has, or set "
            "network_isolation=false.",
            *("network_isolation", "source_dir", "entry_point", "environment"),
            rule="requirements-isolation",
        )


def requirements_to_download(files: Script, environment: Mapping[str, Any], image: str) -> list[str]:
    """What pip would fetch for the requirements.txt among these files, apart from those that it includes."""
    from kfp_sagemaker.aws.requirement_lines import lines_of

    return _to_download(lines_of(files.texts[REQUIREMENTS]), files, environment, image)


def _to_download(lines: list[str], script: Script, environment: Mapping[str, Any], image: str) -> list[str]:
    """What pip would fetch. It is empty if pip might need nothing, on some platform that the image may be."""
    # Imported late, since most steps have no requirements.
    from kfp_sagemaker.aws.requirement_lines import A_URL, INCLUDE, project_of

    if any(INCLUDE.fullmatch(line) and project_of(line) for line in lines):
        return [A_URL]
    options = [found.groups() for line in lines if (found := _OPTION.fullmatch(line))]
    folders = [value for option, value in options if option in ("-f", "--find-links")]
    # The user has told pip to do without an index, or to look in a place that only the job can see.
    if (
        environment.keys() & {"PIP_NO_INDEX", "PIP_FIND_LINKS"}
        or "--no-index" in lines
        or any(map(_ON_THE_HOST.match, folders))
    ):
        return []
    wanted = [line for line in lines if not line.startswith("-")]
    wanted += [value for option, value in options if option in ("-e", "--editable")]
    absent = [line for line in wanted if not _is_at_hand(line, script, folders)]
    missing = [
        [line for line in absent if ";" not in line or project_of(line, platform)]
        for platform in _platforms(image)
    ]
    # A line may be a URL with a password, so only its first word is shown.
    return [quoted(found[0]) for line in min(missing, key=len) if (found := _PROJECT.search(line))]


def _platforms(image: str) -> Iterator[dict[str, str]]:
    """The values that a marker's variables may have in the image."""
    tagged = _PYTHON_IN_TAG.search(image)
    for minor, machine in itertools.product([tagged[1]] if tagged else _MINOR_PYTHONS, ("x86_64", "aarch64")):
        yield {
            "os_name": "posix",
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": machine,
            "python_version": f"3.{minor}",
            "python_full_version": f"3.{minor}.99",
        }


def _requirement_lines(script: Script, name: str, seen: set[str], planner: Planner) -> Iterator[str]:
    """The lines of a file and of those that it includes. Refuses an include that the code lacks."""
    from kfp_sagemaker.aws.requirement_lines import INCLUDE, is_constraint, lines_of, project_of

    seen.add(name)
    for line in lines_of(script.texts.get(name, "")):
        include = INCLUDE.fullmatch(line)
        path = include["path"].strip("\"'") if include else ""
        if not path or project_of(line) or _ON_THE_HOST.match(path) or "${" in path:
            yield line
            continue
        included = posixpath.normpath(posixpath.join(posixpath.dirname(name), path))
        # A path that leaves the code's folder may lead to a channel.
        if included not in script.names and not included.startswith("../"):
            message = f"its {name} includes {quoted(path)}, which it lacks. Add the file, or remove the line."
            planner.refuse(message, "source_dir", "entry_point", rule="requirements-file")
        elif included not in seen and not is_constraint(line):
            yield from _requirement_lines(script, included, seen, planner)


def _is_at_hand(line: str, script: Script, folders: list[str]) -> bool:
    """Whether the line names a part of the code, or a project of which one of `folders` has a file."""
    path = posixpath.normpath(re.split(r"[\s;\[]", line)[0])
    is_own_folder = path == "." or ("/" in line and any(name.startswith(f"{path}/") for name in script.names))
    is_own_file = path in script.names and path.endswith((".whl", ".tar.gz", ".zip"))
    if is_own_folder or is_own_file or _ON_THE_HOST.match(line):
        return True
    project, places = _PROJECT.match(line), {posixpath.normpath(folder) for folder in folders}
    files = (posixpath.basename(name) for name in script.names if (posixpath.dirname(name) or ".") in places)
    return bool(project and any(re.match(rf"{_plain(project[0])}_\d", _plain(file)) for file in files))


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def is_in_s3(location: object) -> bool:
    """Also if it is in JSON's quotes, as the SageMaker SDK writes it."""
    return isinstance(location, str) and location.strip('"').startswith("s3://")


def refuse_code_in_s3(source: str, planner: Planner) -> None:
    """For an isolated container, to which the input `source` names code in S3."""
    planner.refuse(
        f"an isolated container cannot download the code that {source} names in S3. "
        "Give it as source_dir and entry_point, or set network_isolation=false.",
        *("network_isolation", source),
        rule="code-isolation",
    )
