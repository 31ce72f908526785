# Airflow on PostgreSQL, HDFS and YARN on one machine, for trying things out:
#
#     PICTURES=~/pictures docker compose --file docker/compose.yaml up --build
#
# This YARN has no Kerberos and would run anyone's commands. So all services share one network
# namespace, Hadoop listens on its loopback, and only Airflow's page is published, to this machine.

name: imagepipeline

x-ours: &ours
  image: imagepipeline
  pull_policy: never
  init: true
  network_mode: service:postgres
  volumes:
    - hadoop:/var/lib/hadoop
    - airflow:/var/lib/airflow
    - ./site.yaml:/etc/imagepipeline/site.yaml:ro
    - ${PICTURES:?Set PICTURES to a folder that holds your pictures.}:/pictures:ro

x-airflow: &airflow
  <<: *ours
  environment:
    AIRFLOW_HOME: /var/lib/airflow
    AIRFLOW__CORE__DAGS_FOLDER: /opt/imagepipeline/dags
    AIRFLOW__CORE__EXECUTOR: LocalExecutor
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow@127.0.0.1/airflow
    HADOOP_CONF_DIR: /var/lib/hadoop/conf
    HADOOP_HOME: /var/lib/hadoop
    IMAGEPIPELINE_SITE: /etc/imagepipeline/site.yaml
    IMAGEPIPELINE_STORE: hdfs://development/imagepipeline
  depends_on:
    migrate: {condition: service_completed_successfully}
    hadoop: {condition: service_healthy}

services:
  postgres:
    image: postgres:16
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment:
      POSTGRES_USER: airflow
      POSTGRES_HOST_AUTH_METHOD: trust
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, airflow]
      interval: 5s
      retries: 20

  # HDFS starts empty each time. This service alone builds the image: builds of one tag can collide.
  hadoop:
    <<: *ours
    build: {context: .., dockerfile: docker/Dockerfile}
    command: python /opt/imagepipeline/docker/hadoop --jars /opt/hadoop-jars --state /var/lib/hadoop --no-kerberos run sleep infinity
    healthcheck:
      test: [CMD, test, -f, /var/lib/hadoop/env.sh]
      interval: 5s
      retries: 60

  # This also writes airflow.cfg, with the secrets that Airflow's other services share.
  migrate:
    <<: *airflow
    command: airflow db migrate
    depends_on:
      postgres: {condition: service_healthy}

  # Its log gives the password of the user admin.
  api-server:
    <<: *airflow
    command: airflow api-server

  dag-processor:
    <<: *airflow
    command: airflow dag-processor

  scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs

  triggerer:
    <<: *airflow
    command: airflow triggerer --skip-serve-logs

volumes:
  airflow:
  hadoop:
  postgres:
