"""Finds the weights that a setting names: in a folder, in S3 or on the Hugging Face hub."""

import os
from pathlib import Path

from kfp_sagemaker.local.runtime.program import OPT_ML
from kfp_sagemaker.local.runtime.relocation import relocated

MODEL_FOLDER = f"{OPT_ML}/model"
ISOLATION_VARIABLE = "KFP_SAGEMAKER_ISOLATED"


def on_this_host(path: str) -> str:
    """Without a sandbox, /opt/ml lies elsewhere."""
    return relocated(path, os.environ.get("SAGEMAKER_BASE_DIR", OPT_ML))


def has_model_files() -> bool:
    return any(Path(on_this_host(MODEL_FOLDER)).glob("*"))


def locate(source: str) -> str:
    """A folder or a name on the hub, as Transformers takes it. A prefix in S3 is downloaded first."""
    if Path(folder := on_this_host(source)).is_dir():
        return folder
    if source.startswith("/"):
        raise ValueError(f"There is no folder {source}. The model's files are in {MODEL_FOLDER}.")
    if os.environ.get(ISOLATION_VARIABLE):
        raise ValueError(
            f"Under network isolation the server cannot download {source}. Set network_isolation to false, "
            "or give the weights as the model's artifact."
        )
    return _download(source) if source.startswith("s3://") else source


def _download(uri: str) -> str:
    import boto3

    bucket, _, prefix = f"{uri.removeprefix('s3://').rstrip('/')}/".partition("/")
    folder = Path(on_this_host(f"{OPT_ML}/downloaded-model")).resolve()
    s3 = boto3.client("s3")
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    keys = [
        item["Key"] for page in pages for item in page.get("Contents", []) if not item["Key"].endswith("/")
    ]
    if not keys:
        raise ValueError(f"There are no files under {uri}. Name the folder that holds config.json.")
    for key in keys:
        if not (path := (folder / key.removeprefix(prefix)).resolve()).is_relative_to(folder):
            raise ValueError(f"The key {key} leads out of {uri}. Rename it.")
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(bucket, key, str(path))
    return str(folder)
