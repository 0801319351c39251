"""What a signal does to a local run: the steps stop their jobs, and the clean-ups still run."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from kfp_sagemaker.authoring.run.steps import Steps
from kfp_sagemaker.core.errors import Cancelled
from kfp_sagemaker.core.signals import cancel_on, cancelling_signals

T = TypeVar("T")


def run_interruptibly(steps: Steps, work: Callable[[], T]) -> T:
    """The graph waits for its steps even when interrupted, so it gets a thread of its own."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    with fatal_signals_put_off(), steps.guarded():
        try:
            threading.Thread(target=run, daemon=True).start()
            _await(outcome)
        except BaseException:
            _wind_down(steps, outcome)
            raise
    return outcome.result()


@contextlib.contextmanager
def fatal_signals_put_off() -> Iterator[None]:
    """A program that calls `run_pipeline` and handles no signal still dies of one, but after the block."""
    fatal = [each for each in cancelling_signals() if signal.getsignal(each) is signal.SIG_DFL]
    fatal = fatal if _is_main_thread() else []
    try:
        with contextlib.ExitStack() as undo:
            for number in fatal:
                undo.callback(signal.signal, number, signal.SIG_DFL)
            cancel_on(fatal)
            yield
    except Cancelled as cancelled:
        if cancelled.signal_number in fatal:
            signal.raise_signal(cancelled.signal_number)
        raise


def _wind_down(steps: Steps, outcome: Future[Any]) -> None:
    """Clean-ups still run, as they do on a cluster, unless the user presses Ctrl-C again."""
    with contextlib.ExitStack() as undo:
        try:
            steps.cancel()
            if _is_main_thread():
                before = signal.signal(signal.SIGINT, signal.default_int_handler)
                undo.callback(signal.signal, signal.SIGINT, before)
            if wait([outcome], timeout=1).not_done:
                steps.say("Cleaning up. Ctrl-C again skips that.")
            _await(outcome)
        except (KeyboardInterrupt, Cancelled):
            steps.cancel(clean_ups_too=True)


def _await(outcome: Future[Any]) -> None:
    """Wakes often. A signal that the system gives to another thread is handled only once this one runs."""
    while wait([outcome], timeout=0.2).not_done:
        pass


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
