"""Says where a model's files are, or why no one URI holds them."""

from collections.abc import Sequence

from kfp_sagemaker.aws.resources.resource import Description

ARCHIVE_ENDINGS = (".tar.gz", ".tgz")
# These stand in for the URI of a model that exists. A blank URI would mean that there is no model.
NO_FILES, SEVERAL_FILES, OVERWRITTEN_FILES = "no-artifact", "several-artifacts", "overwritten-artifact"
WHY_NO_URI = {
    NO_FILES: "It has no files in S3. Compare with its stored metrics, or give a limit to `gate`.",
    SEVERAL_FILES: "It has several artifacts. Choose one with `container` of `get_model`, or give its URI.",
    OVERWRITTEN_FILES: "Its files in S3 were overwritten after the endpoint loaded them. "
    "Give the URI of a copy of the old ones, and write each model to a new place.",
}


def files_of(container: Description) -> str:
    """The S3 URI of a container's archive or folder, or "" if it has none."""
    source = container.get("ModelDataSource", {}).get("S3DataSource", {})
    return str(container.get("ModelDataUrl") or source.get("S3Uri", ""))


def main_container(containers: Sequence[Description]) -> tuple[Description, str]:
    """The container that holds a model's files, and their URI or one of the words that stand in for it."""
    with_files = [each for each in containers if files_of(each)]
    if not with_files:
        return next(iter(containers), {}), NO_FILES
    first = with_files[0]
    is_one = len(set(map(files_of, with_files))) == 1 and first.get("Mode") != "MultiModel"
    return first, files_of(first) if is_one else SEVERAL_FILES
