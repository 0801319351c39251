import contextlib
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from kfp_sagemaker.authoring.run.interruption import run_interruptibly


def test_a_ctrl_c_that_reaches_another_thread_cancels_the_steps_while_they_run():
    cancelled, was_cancelled = threading.Event(), []
    steps = SimpleNamespace(guarded=contextlib.nullcontext, cancel=cancelled.set, say=print)

    def work():
        time.sleep(0.1)  # By then the main thread waits.
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        was_cancelled.append(cancelled.wait(5))

    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(steps, work)
    assert was_cancelled == [True]
