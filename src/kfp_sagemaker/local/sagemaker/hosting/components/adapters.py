"""The adapters that one container has, and the calls that load and unload them."""

import asyncio
import hashlib
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.folder import remove_tree
from kfp_sagemaker.local.sagemaker.hosting.containers import HEADER_PREFIX, Container
from kfp_sagemaker.local.sagemaker.hosting.model_data import download_adapter
from kfp_sagemaker.local.service import Service

_LOAD_SECONDS = 360


def adapter_headers(name: str) -> dict[str, str]:
    """What tells a container which adapter a call is for."""
    return {f"{HEADER_PREFIX}Adapter-Identifier": _identifier(name), f"{HEADER_PREFIX}Adapter-Alias": name}


def _identifier(name: str) -> str:
    """AWS does not promise that this is the component's name, so a server must not get by on that here."""
    return f"adapter-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _nested_config(folder: Path) -> Path | None:
    """Where a LoRA adapter's config is, if that is only in a subfolder."""
    configs = sorted(folder.rglob("adapter_config.json"), key=lambda path: len(path.parts))
    return configs[0].relative_to(folder) if configs and configs[0].parent != folder else None


class LoadedAdapters:
    """A container's adapters. `folders` has the files of each one that is registered, by its name."""

    def __init__(self, service: Service, container: Container) -> None:
        self._service = service
        self._container = container
        self._fetched: set[Path] = set()
        self.folders: dict[str, Path] = {}

    async def fetch(self, url: str) -> Path:
        """Downloads an adapter into a new folder, which lasts until a `tidy` finds it unused."""
        folder = self._container.host.root / "models" / secrets.token_hex(8) / "model"
        self._fetched.add(folder)
        await asyncio.to_thread(download_adapter, self._service.objects, url, folder)
        return folder

    async def switch(self, name: str, folder: Path | None) -> None:
        """Unloads the adapter if it is loaded, and loads `folder` in its place. Raises if that fails."""
        if self.folders.get(name) == folder:
            return
        seconds, headers = self._service.settings.time_limit(_LOAD_SECONDS), adapter_headers(name)
        log = self._container.host.log
        if self.folders.pop(name, None):
            reply = await self._container.call(
                "DELETE", f"/adapters/{_identifier(name)}", seconds, None, headers
            )
            if not reply.succeeded:
                log.note(f"warning: the adapter {name} was not unloaded ({reply.status}): {reply.text}")
        if folder is None:
            return
        # A query, since LMI reads nothing else.
        fields = {
            "name": _identifier(name),
            "src": self._container.seen(folder),
            "preload": "true",
            "pin": "false",
        }
        reply = await self._container.call("POST", f"/adapters?{urlencode(fields)}", seconds, b"", headers)
        if not reply.succeeded:
            answer = f"status {reply.status}: {reply.text}" if reply.status else reply.text
            log.note(f"The adapter {name} was not loaded: {answer}")
            reason = f"Failed to load the adapter. POST /adapters on its base gives {answer}"
            if nested := _nested_config(folder):
                reason += f" Note: its files must be at the top of the artifact, which has {nested}."
            raise Failure(reason)
        self.folders[name] = folder

    async def tidy(self) -> None:
        for folder in self._fetched - set(self.folders.values()):
            self._fetched.discard(folder)
            await asyncio.to_thread(remove_tree, folder.parent)


async def load_everywhere(containers: list[LoadedAdapters], name: str, url: str) -> None:
    """Loads or replaces an adapter in every container. If one refuses it, all go back to what they had."""
    before = [(each, each.folders.get(name)) for each in containers]
    try:
        for each in containers:
            await each.switch(name, await each.fetch(url))
    except Exception:
        for each, folder in before:
            with suppress(Failure):
                await each.switch(name, folder)
        raise
    finally:
        for each in containers:
            await each.tidy()


async def check_files(service: Service, url: str) -> None:
    """Raises if an adapter cannot be fetched. That is all that can be known while no copy runs."""
    folder = service.folder.work / f"adapter-{secrets.token_hex(4)}"
    try:
        await asyncio.to_thread(download_adapter, service.objects, url, folder)
    finally:
        await asyncio.to_thread(remove_tree, folder)
