"""Prints every public name of whichever ImagePipeline is imported, as a JSON list of lines."""

import inspect
import json
import sys

import typer

import imagepipeline
import imagepipeline_airflow
from imagepipeline.cli import app
from imagepipeline.spec import Job


def python_names(package):
    for name in package.__all__:
        value, path = getattr(package, name), f"{package.__name__}.{name}"
        yield path
        if inspect.isclass(value):
            members = {*vars(value), *getattr(value, "__annotations__", ())}
            yield from (f"{path}.{member}" for member in members if not member.startswith("_"))
        for at, each in enumerate(
            inspect.signature(value).parameters.values()
            if callable(value) and not inspect.isclass(value)
            else ()
        ):
            yield f"{path}({each.name}{f' at {at}' if each.kind is each.POSITIONAL_OR_KEYWORD else ''})"
            if each.default is each.empty and each.kind is not each.VAR_KEYWORD:
                yield f"required: {path}({each.name})"


def command_names(command, path):
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{path} argument {at}" for at in range(len(arguments)))
    for each in command.params:
        yield from (f"{path} {flag}" for flag in (*each.opts, *each.secondary_opts) if flag.startswith("-"))
        if each.required:
            yield f"required: {path} {each.opts[0] if each not in arguments else arguments.index(each)}"
    for name, below in getattr(command, "commands", {}).items():
        yield from command_names(below, f"{path} {name}")


def job_keys(schema, definitions, path):
    """Yields each dotted key, and each word that a key with a fixed set of choices takes."""
    schema = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    yield from (f"{path}={choice}" for choice in schema.get("enum", ()))
    yield from (f"required: {path}.{key}" for key in schema.get("required", ()))
    for key, below in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from job_keys(below, definitions, f"{path}.{key}")
    values = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
    for below in (each for each in values if isinstance(each, dict)):
        yield from job_keys(below, definitions, f"{path}.*")
    for below in schema.get("anyOf", ()):
        yield from job_keys(below, definitions, path)


def airflow_names(dags_folder):
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(dags_folder)
    assert not bag.import_errors, bag.import_errors
    for dag in bag.dags.values():
        if dag.fileloc.startswith(dags_folder):
            yield f"DAG {dag.dag_id}"
            yield from (f"DAG {dag.dag_id} task {task}" for task in dag.task_ids)
            yield from (f"DAG {dag.dag_id} param {param}" for param in dag.params)


if __name__ == "__main__":
    schema = Job.model_json_schema()
    names = [
        *python_names(imagepipeline),
        *python_names(imagepipeline_airflow),
        *command_names(typer.main.get_command(app), "imagepipeline"),
        *job_keys(schema, schema["$defs"], "job"),
        *airflow_names(sys.argv[1]),
    ]
    print(json.dumps(sorted(set(names))))
