from contextlib import ExitStack

import pytest

from kfp_sagemaker.local.frameworks.images.framework import warn_once
from support.language_models import ScriptedModel, scripted_server


@pytest.fixture
def model_folder(tmp_path, monkeypatch):
    """What a server in this process has as /opt/ml/model."""
    warn_once.cache_clear()
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.fixture
def serve(model_folder):
    with ExitStack() as servers:
        yield lambda image, model=None, **variables: servers.enter_context(
            scripted_server(image, model or ScriptedModel(), **variables)
        )
