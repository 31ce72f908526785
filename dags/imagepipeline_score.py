"""The Airflow DAG that scores a source with a model, when somebody starts it."""

from imagepipeline_airflow import jobs_folder, scoring_dag

score = scoring_dag(jobs_folder(__file__))
