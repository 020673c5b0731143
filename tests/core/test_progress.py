"""The progress bar, whose side effects only a new process can show."""

import io
import subprocess
import sys

from problems import ROOT

from boxdiag.core import arrays

SCRIPT = """
import io, multiprocessing, sys, threading, types
import boxdiag as bd
from boxdiag.core import arrays

res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
terminal, closed = io.StringIO(), io.StringIO()
terminal.isatty = lambda: True
closed.close()
writer = types.SimpleNamespace(write=print)
cases = [(terminal, 1e9), (None, 0), (io.StringIO(), 0), (closed, 0), (writer, 0)]
try:
    for sys.stderr, arrays._QUIET_SECONDS in cases:
        res.predictive_check(n_resamples=99)
finally:
    sys.stderr = sys.__stderr__
method = multiprocessing.get_start_method(allow_none=True)
print(threading.active_count(), method, repr(terminal.getvalue()))
"""


def test_without_a_bar_there_is_no_side_effect():
    command = [sys.executable, "-c", SCRIPT]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.stdout == "1 None ''\n", run.stderr


def test_a_long_run_shows_a_bar_from_where_it_has_got_to(monkeypatch):
    terminal, steps = io.StringIO(), []
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(arrays.time, "monotonic", lambda: len(steps))  # 1 s a step
    monkeypatch.setattr(arrays.tqdm, "monitor_interval", 0)
    for step in arrays.with_progress(range(0, 50, 10), "Working"):
        steps.append(step)
    assert steps == [0, 10, 20, 30, 40]
    assert "Working" in terminal.getvalue()
    assert "2/5" in terminal.getvalue()
