"""Runs a task as a YARN application, submitted through tf-yarn and supervised by us."""

from imagepipeline.launch.task import LaunchSpec


def launch(task: LaunchSpec) -> None:
    from imagepipeline.launch.yarn.submission import submit_or_attach

    submit_or_attach(task)
