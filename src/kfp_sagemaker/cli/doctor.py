"""The `doctor` command."""

import dataclasses
import json

from kfp_sagemaker.aws.account_checks import check_account
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.step.inputs import Connection, RoleArn


class _DoctorOptions(Connection):
    role: RoleArn = option("", "The role that jobs will act as.")
    bucket: str = option("", "The bucket for data and models.")


def doctor(options: _DoctorOptions) -> int:
    """Checks the credentials, region, role and bucket for AWS. It only reads."""
    aws = Aws(options.region, options.endpoint_url, options.assume_role)
    findings = check_account(aws, options.role, options.bucket.removeprefix("s3://").partition("/")[0])
    print(json.dumps({name: dataclasses.asdict(finding) for name, finding in findings.items()}, indent=2))
    return int(any(finding.status == "failed" for finding in findings.values()))


COMMANDS = {
    "doctor": Command(doctor, example="--role arn:aws:iam::123456789012:role/execution --bucket my-bucket")
}
