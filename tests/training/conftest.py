import signal
from unittest import mock

import pytest
from training.runs import Job, at_step, run, shortcuts, start

from maskdec.training.metrics import plot_learning_curves


@pytest.fixture(autouse=True)
def _take_shortcuts_and_end_jobs():
    with shortcuts():
        yield
    while Job.started:
        Job.started.pop().kill()


@pytest.fixture
def real_plot():
    with mock.patch("maskdec.training.loop.plot_learning_curves", plot_learning_curves):
        yield


@pytest.fixture(scope="session")
def plain_run(tmp_path_factory):
    """The tiny recipe without dropout in one process: what every other way to launch it must agree with."""
    output = tmp_path_factory.mktemp("plain")
    start(output, "--model.dropout", 0).succeed()
    return output


@pytest.fixture(scope="session")
def stopped_run(tmp_path_factory):
    """The run of `plain_run`, stopped by Ctrl-C after step 6."""
    output = tmp_path_factory.mktemp("stopped")
    with at_step(6, lambda: signal.raise_signal(signal.SIGINT)):
        assert run(output, "--model.dropout", 0) == 130
    return output
