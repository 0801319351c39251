"""Which logs show that a server of any image keeps crashing, and which are a healthy server's."""

import pytest

from kfp_sagemaker.core.errors import ServiceError
from support.components import deploy_base, language_world
from support.endpoints import deploy
from support.simulated import Behaviour

TRACEBACK = "Traceback (most recent call last):"
UNCAUGHT = [TRACEBACK, '  File "serve.py", line 3, in <module>', "OSError: no weights"]
CAUGHT = [TRACEBACK, '  File "app.py", line 9, in ping', "OSError: no weights"]


def world_that_logs(group, starts, seconds_apart=50):
    """Its server writes each list of lines in turn, and is healthy after 15 minutes."""
    world = language_world()

    def serve(_):
        now = world.clock.now()
        events = [
            (now + 1 + seconds_apart * number, line.format(pid=7**number))
            for number, lines in enumerate(starts)
            for line in lines
        ]
        world.container_logs[f"/aws/sagemaker/{group}"] = {"new": {"created": now, "events": events}}
        return Behaviour(900)

    world.serve = serve
    return world


@pytest.mark.parametrize(
    "lines",
    [
        UNCAUGHT,
        ["\n".join(UNCAUGHT)],
        ["[{pid}] Starting gunicorn", *CAUGHT, "Reason: Worker failed to boot."],
        ["Loading", "serve: line 2: {pid} Killed"],
        ["exec /usr/bin/serve: exec format error"],
        ["panic: no weights", "goroutine {pid} [running]:"],
    ],
)
def test_a_server_that_dies_and_begins_anew_fails_the_step_with_its_last_words(lines):
    world = world_that_logs("InferenceComponents/base", [lines] * 10)
    began = world.clock.now()
    with pytest.raises(ServiceError, match="keeps crashing") as failure:
        deploy_base(world)
    assert lines[-1][-6:] in str(failure.value) and world.clock.now() - began < 300


@pytest.mark.parametrize(
    ("starts", "seconds_apart"),
    [
        pytest.param([CAUGHT] * 10, 50, id="each ping fails while it loads"),
        pytest.param([["Starting"], *[UNCAUGHT] * 10], 50, id="it tries again without ending"),
        pytest.param([["Worker {pid}", *UNCAUGHT]] * 8, 1, id="each worker lacks an optional library"),
        pytest.param([["Starting", *UNCAUGHT]] * 2 + [["Starting"]] * 8, 70, id="the cause passes"),
        pytest.param([["Fetching", "exited with code 0"]] * 10, 50, id="a helper ends well"),
    ],
)
def test_a_server_that_logs_errors_and_lives_is_waited_for(starts, seconds_apart):
    world = world_that_logs("InferenceComponents/base", starts, seconds_apart)
    assert deploy_base(world)["name"] == "base"


@pytest.mark.parametrize("crashes", [1, 2])
def test_deploy_fails_a_new_endpoint_at_the_second_crash_of_its_engine(crashes):
    starts = [["CUDA out of memory", "exited: app"]] * crashes + [["Loading"]]
    world = world_that_logs("Endpoints/chat", starts)
    began, inputs = world.clock.now(), {"endpoint_name": "chat", "instance_type": "ml.g5.xlarge"}
    if crashes == 1:
        assert deploy(world, "v1", **inputs)["endpoint_name"] == "chat"
        return
    with pytest.raises(ServiceError, match=r"(?s)keeps crashing.*out of memory.*larger GPUs"):
        deploy(world, "v1", **inputs)
    assert world.clock.now() - began < 120
