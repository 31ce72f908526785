"""Shows broken job files as an import error in Airflow. It holds no DAG, so the error stops none."""

from imagepipeline_airflow import check_jobs, jobs_folder

check_jobs(jobs_folder(__file__))
