"""Decides how a program runs on this machine, and with which environment."""

import asyncio
import hashlib
import os
import re
import secrets
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from kfp_sagemaker.local import credentials, environment, image_maps
from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.runtime import engines
from kfp_sagemaker.local.runtime.commands import process_command
from kfp_sagemaker.local.runtime.guard import MARKER, Guard, kill_marked
from kfp_sagemaker.local.runtime.installer import Installer, pip_variables
from kfp_sagemaker.local.runtime.job_python import SERVICE_SCRIPTS, JobPython
from kfp_sagemaker.local.runtime.package_cache import PackageCache
from kfp_sagemaker.local.runtime.process import LineHandler, Process, started
from kfp_sagemaker.local.runtime.program import OPT_ML, Host, Launch, Program
from kfp_sagemaker.local.runtime.relocation import relocated
from kfp_sagemaker.local.runtime.sandbox import Sandbox
from kfp_sagemaker.local.settings import ServiceSettings

# All that a process inherits. On AWS it would inherit nothing, and the rest may hold the user's secrets.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|PYTHONPATH|PYTHONDONTWRITEBYTECODE|CONDA_PREFIX"
    r"|(DY)?LD_LIBRARY_PATH|CUDA_\w+|\w+_NUM_THREADS|SSL_CERT_\w+|REQUESTS_CA_BUNDLE|HF_HOME|HF_HUB_\w+"
)


class Launcher:
    """Starts programs as processes or containers."""

    def __init__(
        self, folder: ServiceFolder, settings: ServiceSettings, port: int, first_image_map: str
    ) -> None:
        self._folder = folder
        self._settings = settings
        self._port = port
        self._first_image_map = first_image_map
        self._folder_marker = hashlib.sha256(bytes(folder.path)).hexdigest()[:16]
        self._marker = f"{self._folder_marker}/{secrets.token_hex(4)}"
        self._guard = Guard(self._marker)
        self._cache = PackageCache(folder.work / "package-cache")

    @cached_property
    def _sandbox(self) -> Sandbox | None:
        return Sandbox.find(self._folder, self._cache.folder) if self._settings.sandbox else None

    @property
    def has_sandbox(self) -> bool:
        """Whether a process gets an /opt/ml of its own, in which folders can be read-only."""
        return self._sandbox is not None

    def kill_strays(self) -> None:
        """End what an earlier service of this folder left, if its guard was killed with it."""
        kill_marked(self._folder_marker)

    def close(self) -> None:
        self._guard.close()

    @asynccontextmanager
    async def run(self, program: Program, host: Host, on_lines: LineHandler) -> AsyncIterator[Process]:
        """Start a program, and leave nothing of it behind."""
        async with started(await self._command(program, host), self._guard, on_lines) as process:
            yield process

    async def find_image(
        self, image: str, map_ids: list[str]
    ) -> image_maps.MappedImage | engines.LocalImage | None:
        """The command that is mapped to an image or, without one, an engine's own copy of the image."""
        mapped = image_maps.find(self._folder, [*map_ids, self._first_image_map], image)
        return mapped or await engines.find_image(self._settings.engines, image)

    async def _command(self, program: Program, host: Host) -> Launch:
        image = await self.find_image(program.image, program.image_maps)
        if isinstance(image, engines.LocalImage):
            variables = {**self._variables(program, OPT_ML), **program.environment, **self._own(program)}
            return await engines.container_command(image, program, host, _hosts_file(host), variables)
        if host.mounts and not self._sandbox:
            raise Failure(
                f"ClientError: A process can only be given {', '.join(host.mounts)} inside a sandbox. "
                f"Install bubblewrap, or choose a path under {OPT_ML}."
            )
        command = await asyncio.to_thread(process_command, program, host, self._base(host), image)
        python = JobPython(host.beside("python"))
        await asyncio.to_thread(python.create, command)

        async def run_first(step: Launch, on_lines: LineHandler) -> int:
            launch = self._as_process(step, program, host, python, offline=program.isolated)
            async with started(launch, self._guard, on_lines) as process:
                return await asyncio.shield(process.ended)

        installer = Installer(self._cache, program, host, python, run_first)
        if command.requirements:
            await installer.install_requirements(command.requirements)
        if command.package:
            await installer.install_package(command.package)
        return self._as_process(command, program, host, python, program.is_offline(host))

    def _as_process(
        self, command: Launch, program: Program, host: Host, python: JobPython, offline: bool
    ) -> Launch:
        inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        base = self._base(host)
        variables = {
            # Programs share this machine's cores, and OpenMP's idle threads would otherwise spin on them.
            "OMP_WAIT_POLICY": "passive",
            **inherited,
            **({} if program.isolated else pip_variables()),
            "PATH": _search_path(Path(sys.executable).parent, inherited.get("PATH", os.defpath)),
            **environment.config_variables(self._folder),
            **self._variables(program, base),
            **{name: relocated(value, base) for name, value in program.environment.items()},
        }
        modules = _search_path(command.environment.get("PYTHONPATH"), variables.get("PYTHONPATH"))
        variables |= {
            **command.environment,
            **({"PYTHONPATH": modules} if modules else {}),
            "PATH": _search_path(python.scripts, variables["PATH"]),
            **python.variables,
            **self._own(program),
        }
        words = [self._executable(command, python, variables["PATH"]), *command.words[1:]]
        if self._sandbox:
            prefix = self._sandbox.prefix(host, _hosts_file(host), command, offline)
            return Launch([*prefix, *words], command.directory, variables, "bwrap")
        return Launch(words, command.directory, variables)

    def _executable(self, command: Launch, python: JobPython, search_path: str) -> str:
        name = command.words[0]
        if self._sandbox and name.startswith(f"{OPT_ML}/"):
            return name
        is_the_services = "/" not in name or Path(name).parent in (
            SERVICE_SCRIPTS,
            Path(sys.executable).parent,
        )
        if is_the_services and (own := python.scripts / Path(name).name).is_file():
            return str(own)
        found = shutil.which(name, path=search_path) if "/" not in name else None
        if found := found or shutil.which(str(command.directory / name)):
            return found
        raise Failure(
            f"ClientError: Cannot start {name!r}: it is not an executable on PATH or in {command.directory}. "
            "For a script, name its interpreter first, as in [python, train.py]."
        )

    def _base(self, host: Host) -> str:
        return OPT_ML if self._sandbox else str(host.root)

    def _variables(self, program: Program, base: str) -> dict[str, str]:
        token = credentials.session_token(program.role_arn, "SageMaker", expires=None)
        keys = credentials.issue(self._folder.credentials.read_text(), program.image_maps[0], token)
        return {
            **environment.service_variables(self._port, program.region, None if program.isolated else keys),
            "SAGEMAKER_BASE_DIR": base,
            "PYTHONUNBUFFERED": "1",
        }

    def _own(self, program: Program) -> dict[str, str]:
        """The variables that a request cannot override."""
        port = {"SAGEMAKER_BIND_TO_PORT": str(program.port)} if program.port else {}
        return {MARKER: f"{self._marker}/{secrets.token_hex(8)}", **port}


def _search_path(*entries: Path | str | None) -> str:
    return os.pathsep.join(str(entry) for entry in entries if entry)


def _hosts_file(host: Host) -> Path:
    path = host.beside("hosts")
    names = " ".join(host.peers or [host.name])
    path.write_bytes(Path("/etc/hosts").read_bytes() + f"\n127.0.0.1 {names}\n".encode())
    return path
