"""The image's entry point: `train` or `serve`, then the image's name and a port."""

import logging
import os
import sys
import time
import warnings
from pathlib import Path
from typing import NoReturn

from kfp_sagemaker.aws.xgboost_image.versions import version_of
from kfp_sagemaker.local.algorithms.xgboost.messages import is_about_a_peer, without_origin

log = logging.getLogger(__name__)

_SECONDS_FOR_THE_FIRST_FAULT = 10


def _fail(cause: str) -> NoReturn:
    print(cause, file=sys.stderr, flush=True)  # The service takes the last line for the FailureReason.
    os._exit(1)  # XGBoost's own clean-up crashes while the other hosts are still connected.


def main(verb: str, image: str, port: str) -> None:
    logging.basicConfig(
        level=logging.INFO, format="[%(asctime)s:%(levelname)s] %(message)s", datefmt="%Y-%m-%d:%H:%M:%S"
    )
    warnings.showwarning = lambda message, *_: log.warning("%s", without_origin(message))
    try:
        if verb == "train":
            from kfp_sagemaker.local.algorithms.xgboost.training import train as run
        else:
            from kfp_sagemaker.local.algorithms.xgboost.server import serve as run
        run(Path(os.environ["SAGEMAKER_BASE_DIR"]), version_of(image), int(port))
    except ModuleNotFoundError as error:
        _fail(
            f"Built-in XGBoost needs {error.name}, which is not installed beside the local service. "
            "Run: pip install 'kfp-sagemaker[xgboost]'"
        )
    except ValueError as error:  # XGBoost's own errors are of this kind too.
        if is_about_a_peer(error):
            time.sleep(
                _SECONDS_FOR_THE_FIRST_FAULT
            )  # The job reports the cause of the host that exits first.
        _fail(without_origin(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
