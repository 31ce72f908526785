# Values for the chart apache-airflow/airflow. Never applied to a cluster. See ../kubernetes.md.
airflowVersion: "3.3.2"
images:
  airflow:
    repository: registry.example.org/imagepipeline-airflow
    tag: "0.2.0"

executor: CeleryExecutor
config:
  celery:
    worker_concurrency: 2  # A stage uses every core of its pod.

env:
  - name: IMAGEPIPELINE_STORE
    value: s3://my-bucket/imagepipeline
  - name: AWS_REGION
    value: eu-west-1

# The secret holds AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, for jobs with secrets, IMAGEPIPELINE_SECRET_KEY.
extraEnvFrom: |
  - secretRef:
      name: imagepipeline-s3

workers:
  resources:
    requests: {cpu: "4", memory: 8Gi}
    limits: {cpu: "4", memory: 8Gi}
