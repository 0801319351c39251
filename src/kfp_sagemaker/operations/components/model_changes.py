"""Decides whether a model is an update of a base, and whether it can serve the base's adapters."""

import logging
from collections.abc import Iterator, Sequence

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.components import NAME, adapters_of
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.loaded_files import Contents
from kfp_sagemaker.aws.resources.resource import Description, tags_of
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations.components.served_model import ServedModel
from kfp_sagemaker.step.defaults_format import value_at

log = logging.getLogger(__name__)


def is_an_update(model: ServedModel, base: Description) -> bool:
    """Whether the base has to load this model. Raises InputError if it has to, and cannot."""
    aws, live_name = model.aws, base["Specification"].get("ModelName", "")
    changed = model.differences_from(base, tags_of(aws, base[INFERENCE_COMPONENT.arn_field]))
    if live_name == model.name:
        # AWS patches its own images under their tags, which must not fail a step that names no new model.
        if changed := [part for part in changed if part != "images"]:
            raise InputError(
                f"model_name: the {' and '.join(changed)} of the model {model.name} have changed since "
                f"{base[NAME]} loaded it, and AWS may take the same name for no change. Create the model "
                "under a new name, as `model` does if its model_name is blank."
            )
        return False
    if not changed:
        log.info("The model %s is identical to %s, which stays.", model.name, live_name)
        return False
    _require_adapters_served(model, ServedModel.find(aws, live_name), adapters_of(aws, base))
    return True


def adapter_faults(model: ServedModel, rank: int | None) -> Iterator[str]:
    """Why the model's variables keep it from serving an adapter of this rank."""
    if not (server := model.server):
        return
    if off := server.adapter_switches_off:
        yield (
            f"the model {model.name} does not serve adapters, for which {' and '.join(off)} must be true. "
            "Give `model` adapters=true."
        )
    elif rank and (most := server.max_adapter_rank) and rank > most:
        yield (
            f"the model {model.name} serves adapters up to rank {most}, and {rank} is needed. "
            "Give `model` a higher max_adapter_rank."
        )


def _require_adapters_served(
    model: ServedModel, live: ServedModel | None, adapters: Sequence[Description]
) -> None:
    """Refuses a base's new model that could not load the adapters which the base has."""
    if not adapters or not model.has_only_variables:
        return
    live_limit = live.server.max_adapter_rank if live and live.server else None
    ranks = (_recorded_rank(model.aws, each) or live_limit or 0 for each in adapters)
    faults = list(adapter_faults(model, max(ranks)))
    if live and live.server and not model.server:
        faults.append(f"the model {model.name} runs neither vLLM nor LMI, and may not load adapters.")
    if faults:
        names = ", ".join(sorted(each[NAME] for each in adapters))
        raise InputError(
            f"model_name: {faults[0]} Or first remove the adapters with delete_inference_component: {names}."
        )


def _recorded_rank(aws: Aws, adapter: Description) -> int:
    url = value_at(adapter, "Specification.Container.ArtifactUrl")
    loaded = Contents.recorded(tags_of(aws, adapter[INFERENCE_COMPONENT.arn_field]), url)
    return int(loaded.rank) if loaded and loaded.rank.isdecimal() else 0
