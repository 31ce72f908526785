"""How a command's end becomes a task's. The suite in tests/servers/airflow shows the rest on a scheduler."""

import signal

import pytest
from airflow.sdk.exceptions import AirflowFailException, AirflowRescheduleException

from imagepipeline_airflow.links import yarn_url
from imagepipeline_airflow.operators import CommandFailed, CommandOperator


def call(python=None, *arguments):
    return CommandOperator(task_id="task", python=python).call({}, *arguments)


def interpreter(folder, text):
    file = folder / "python"
    file.write_text(f"#!/bin/sh\n{text}")
    file.chmod(0o755)
    return str(file)


def test_a_users_mistake_fails_for_good_with_the_commands_message_and_its_text_intact(tmp_path):
    missing = str(tmp_path / """it's "$(exit 0)" {{ ds }}""")
    with pytest.raises(AirflowFailException) as raised:
        call(None, "stage", "preprocess", missing)
    assert str(raised.value).startswith(f"{missing} is not a run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "printf 'noise\\nError: worker:0 failed:\\nTraceback (x)\\nBoom\\n' >&2; exit 1",
            "^worker:0 failed:\nTrace",
        ),
        ("printf 'noise\\nTraceback (x)\\nKeyError\\n' >&2; exit 1", r"^Traceback \(x\)\nKeyError$"),
        ("kill -9 $$", "run out of memory"),
        ("exit 3", "status 3"),
    ],
)
def test_other_failures_are_retriable_and_carry_their_cause(tmp_path, text, message):
    with pytest.raises(CommandFailed, match=message) as raised:
        call(interpreter(tmp_path, text))
    assert not isinstance(raised.value, AirflowFailException)


def test_a_command_that_we_had_to_kill_is_neither_a_failure_nor_blamed_on_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("imagepipeline_airflow.process.GRACE_SECONDS", 0.1)
    stubborn = interpreter(tmp_path, "trap '' TERM; kill -USR1 $PPID; sleep 600")
    operator = CommandOperator(task_id="task", python=stubborn)
    before = signal.signal(signal.SIGUSR1, lambda *_: operator.on_kill())
    try:
        with pytest.raises(AirflowRescheduleException):
            operator.call({})
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_the_interpreter_comes_from_the_environment_unless_the_dag_names_one(tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEPIPELINE_PYTHON", str(tmp_path / "missing"))
    with pytest.raises(AirflowFailException, match="Correct IMAGEPIPELINE_PYTHON"):
        call()
    assert call(interpreter(tmp_path, """echo '{"run": "r"}'""")) == {"run": "r"}


def test_only_the_launchers_own_line_becomes_the_yarn_link():
    assert yarn_url("10:00:01 YARN application: http://rm:8088/app_1") == "http://rm:8088/app_1"
    assert yarn_url("10:00:01 YARN application: javascript:alert(1)") is None
    assert yarn_url("10:00:01 Left out the class YARN application: http://example.org") is None
