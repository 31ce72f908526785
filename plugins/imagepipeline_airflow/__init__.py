"""Airflow operators, DAG builders and the plugin of ImagePipeline."""
