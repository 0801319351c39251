"""The `init` command."""

import shlex

from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.bundle import bundled
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.files import user_path, why_unwritable, write_whole
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option


class _InitOptions(Inputs):
    dir: str = option(REQUIRED, "The project's folder. No file in it is replaced.")


def init(options: _InitOptions) -> None:
    """Writes a small working project to start from."""
    sources = (source for source in sorted(bundled("pipelines/starter").iterdir()) if source.is_file())
    folder = user_path(options.dir)
    files = {folder / source.name: source for source in sources}
    for target in files:
        if reason := "it exists" if target.exists() else why_unwritable(target):
            raise InputError(f"{target} cannot be written: {reason}. Choose another folder.")
    for target, source in files.items():
        write_whole(target, source.read_text(encoding="utf-8"))
    print(f"Wrote {', '.join(target.name for target in files)}. Run it:")
    print(f"  cd {shlex.quote(str(folder))}\n  kfp-sagemaker run pipeline.py --images images.yaml")


COMMANDS = {"init": Command(init, ("dir",), example="my-project")}
