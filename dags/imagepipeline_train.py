"""Airflow DAGs that train on a folder, a manifest or a job file."""

from imagepipeline_airflow import cross_validation_dag, jobs_folder, training_dag

train = training_dag(jobs_folder(__file__))
cross_validate = cross_validation_dag(jobs_folder(__file__))
