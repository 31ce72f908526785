"""Airflow DAGs that take Wikimedia Commons categories from a form."""

from imagepipeline_airflow import add_classes_dag, commons_dag

commons = commons_dag()
add_classes = add_classes_dag()
