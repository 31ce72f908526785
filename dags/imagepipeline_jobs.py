"""An Airflow DAG for each job file that has a schedule."""

from imagepipeline_airflow import jobs_folder, scheduled_dags

dags = scheduled_dags(jobs_folder(__file__))
