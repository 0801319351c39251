"""The `endpoints` command."""

import json
import logging
import sys
from collections import defaultdict
from datetime import datetime
from operator import itemgetter

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.components import NAME, components_of
from kfp_sagemaker.aws.resources.endpoint_summaries import Summary, summarise
from kfp_sagemaker.aws.resources.endpoints import all_described
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.aws.validation.constraints import violations
from kfp_sagemaker.cli.account_choice import AccountOptions, chosen_account
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.errors import InputError, near_miss, quoted
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.core.secrets import masked, without_secrets

log = logging.getLogger(__name__)

_COLUMNS = ("model", "version", "run", "instances", "since")
_COMPONENT_COLUMNS = (
    *("endpoint", "component", "adapts", "status"),
    *("model or adapter", "version", "run", "copies", "since"),
)


class _EndpointsOptions(AccountOptions):
    name: str = option("", "An endpoint, to show with its history. Blank lists them all.")
    limit: int = option(20, "The most earlier configs to show.", ge=0)


def endpoints(options: _EndpointsOptions) -> None:
    """Shows what the endpoints serve, and with a name what that one served before. Piped, it prints JSON."""
    with chosen_account(options, options.name) as (aws, is_local):
        where = f"on the local service in {options.dir}" if is_local else f"in {aws.region}"
        if options.name:
            found = _named(aws, options.name, where, is_local)
            summaries = [summarise(aws, found, _components(aws, found[ENDPOINT.name_field]), options.limit)]
        else:
            summaries = sorted(_all_summaries(aws), key=itemgetter("endpoint_name"))
    if is_local:
        log.info("This is what is %s. For your AWS account, add --aws.", where)
    if not sys.stdout.isatty():
        print(json.dumps(without_secrets(summaries[0] if options.name else summaries), indent=2))
    elif options.name:
        _print_history(summaries[0])
    elif summaries:
        rows = [[each["endpoint_name"], each["status"], *_cells(each)] for each in summaries]
        _print_table(("endpoint", "status", *_COLUMNS), rows)
        _print_components(summaries)
    else:
        print(f"There is no endpoint {where}.")


def _all_summaries(aws: Aws) -> list[Summary]:
    """Lists the account's components once, however many endpoints it has."""
    hosted = defaultdict[str, list[Description]](list)
    for component in _components(aws):
        hosted[component[ENDPOINT.name_field].lower()].append(component)
    summaries = [
        summarise(aws, each, hosted.pop(each[ENDPOINT.name_field].lower(), []))
        for each in all_described(aws, ENDPOINT)
    ]
    for components in hosted.values():
        log.warning("%s", _left_behind(components))
    return summaries


def _components(aws: Aws, endpoint_name: str = "") -> list[Description]:
    """An endpoint's inference components, or with no name all. A reader of endpoints may lack the right."""
    try:
        if endpoint_name:
            return components_of(aws, endpoint_name)
        return list(all_described(aws, INFERENCE_COMPONENT))
    except AwsError as error:
        if not error.denied:
            raise
        log.warning("If there are inference components, they are not shown. %s", error)
        return []


def _left_behind(components: list[Description]) -> str:
    name, names = components[0][ENDPOINT.name_field], ", ".join(sorted(each[NAME] for each in components))
    return (
        f"The endpoint {name} is gone, and has left inference components behind: {names}. "
        f"To remove them: kfp-sagemaker delete_endpoint --endpoint_name {name}"
    )


def _named(aws: Aws, name: str, where: str, is_local: bool) -> Description:
    is_a_name = not violations(ENDPOINT.describe, {ENDPOINT.name_field: name})
    if is_a_name and (found := find(aws, ENDPOINT, name)):
        return found
    if is_a_name and (components := _components(aws, name)):
        raise InputError(_left_behind(components))
    names = [each[ENDPOINT.name_field] for each in aws.pages("sagemaker", ENDPOINT.list, ENDPOINT.list_key)]
    remedy = " For one on AWS, add --aws." if is_local else " Leave the name out to list them."
    raise InputError(f"There is no endpoint {quoted(name)} {where}.{near_miss(name, names) or remedy}")


def _print_history(summary: Summary) -> None:
    name = summary["endpoint_name"]
    print(f"{name} is {summary['status']}.")
    if summary["updating_to"]:
        print(f"It is being updated to {summary['updating_to']}.")
    if summary["failure_reason"]:
        print(masked(f"Its last change failed: {summary['failure_reason']}"))
    entries = [summary | {"state": "live"}, *summary["history"]]
    print()
    _print_table(
        ("state", "config", *_COLUMNS),
        [[each["state"], each["endpoint_config_name"], *_cells(each)] for each in entries],
    )
    _print_components([summary])
    if any(each["state"] == "previous" for each in entries):
        print(f"\nTo go back to the previous config: kfp-sagemaker rollback --endpoint_name {name}")


def _print_components(summaries: list[Summary]) -> None:
    hosted = [(summary["endpoint_name"], each) for summary in summaries for each in summary["components"]]
    if not hosted:
        return
    print()
    _print_table(_COMPONENT_COLUMNS, [[name, *_component_cells(each)] for name, each in hosted])
    for _, each in hosted:
        if each["failure_reason"]:
            print(masked(f"The last failure of {each['name']}: {each['failure_reason']}"))


def _component_cells(component: Summary) -> list[str]:
    running, desired = component["copies"], component["desired_copies"]
    copies = str(running) if running == desired else f"{running} of {desired}"
    return [
        component["name"],
        component["base"],
        component["status"],
        component["model_name"] or component["artifact_url"] or component["image"],
        _versions(component),
        component["run_key"],
        "asleep" if component["asleep"] else copies,
        _since(component),
    ]


def _cells(summary: Summary) -> list[str]:
    variants, without_model = summary["variants"], "(components)" if summary.get("components") else ""
    return [
        ", ".join(each["model_name"] or without_model for each in variants),
        _versions(summary),
        summary["run_key"],
        ", ".join(map(_instances, variants)),
        _since(summary),
    ]


def _versions(summary: Summary) -> str:
    return ", ".join(arn.partition(":model-package/")[2] for arn in summary["versions"])


def _since(summary: Summary) -> str:
    since = summary["since"]
    return f"{datetime.fromisoformat(since).astimezone():%Y-%m-%d %H:%M %Z}" if since else ""


def _instances(variant: Summary) -> str:
    if variant["instance_type"] == "serverless":
        return "serverless"
    if pools := variant.get("instance_pools"):
        return " + ".join(f"{count} x {instance_type}" for instance_type, count in pools.items())
    return f"{variant['instance_count']} x {variant['instance_type'].replace(',', ' or ')}"


def _print_table(columns: tuple[str, ...], rows: list[list[str]]) -> None:
    from kfp_sagemaker.cli.runs import print_table  # It imports kfp, which JSON does not need.

    print_table(columns, rows)


COMMANDS = {"endpoints": Command(endpoints, ("name",))}
