import signal
import sys
import time

import psutil

from imagepipeline_airflow import process

SLEEPER = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)'])"


def script(text):
    return [sys.executable, "-c", f"import os, signal, subprocess, sys, time\n{text}"]


def assert_ends(pid):
    deadline = time.monotonic() + 30
    while True:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        assert time.monotonic() < deadline, f"process {pid} is still running"
        time.sleep(0.02)


def test_the_log_arrives_while_the_command_runs_and_apart_from_its_output(tmp_path):
    go = tmp_path / "go"
    text = f"""
print('waiting', file=sys.stderr)
while not os.path.exists({str(go)!r}): time.sleep(0.01)
os.write(2, b'not UTF-8: \\xff')
print(sys.stdin.read().upper())
"""
    with process.started(script(text), stdin=b"job") as command:
        lines = command.log_lines()
        assert next(lines) == "waiting"
        go.touch()
        assert list(lines) == [r"not UTF-8: \xff"]
        assert command.wait() == (0, b"JOB\n")


def test_stopping_lets_the_command_clean_up_however_much_it_logs(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 60)
    text = f"""
def clean_up(*_):
    print('x' * 500_000, 'cleaned up', sep='\\n', file=sys.stderr)
    sys.exit(130)
signal.signal(signal.SIGTERM, clean_up)
print({SLEEPER}.pid, file=sys.stderr)
time.sleep(600)
"""
    with process.started(script(text)) as command:
        lines = command.log_lines()
        child = int(next(lines))
        command.stop()
        assert list(lines)[-1] == "cleaned up"
        assert command.wait()[0] == 130
    assert_ends(child)


def test_a_group_that_ignores_sigterm_is_killed(monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.2)
    text = f"""
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(os.getpid(), {SLEEPER}.pid, file=sys.stderr)
time.sleep(600)
"""
    with process.started(script(text)) as command:
        leader, child = next(command.log_lines()).split()
    assert_ends(int(leader))
    assert_ends(int(child))


def test_the_children_of_a_killed_command_neither_survive_it_nor_hold_up_its_log():
    with process.started(
        script(f"print({SLEEPER}.pid, file=sys.stderr); os.kill(os.getpid(), 9)")
    ) as command:
        (child,) = command.log_lines()
        assert command.wait()[0] == -signal.SIGKILL
        assert_ends(int(child))
