"""Maps the three source roots and the DAG files onto packages. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

ROOTS = {
    "imagepipeline": "pipeline",
    "imagepipeline_airflow": "plugins",
    "imagepipeline_data": "preprocessing",
}

setup(
    packages=[
        *(package for root in ROOTS.values() for package in find_packages(root)),
        "imagepipeline_airflow.dags",
    ],
    package_dir={
        **{package: f"{root}/{package}" for package, root in ROOTS.items()},
        "imagepipeline_airflow.dags": "dags",
    },
    package_data={"": ["py.typed", "templates/*", "jobs/*"]},
)
