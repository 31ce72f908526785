# Build from the repository's root: docker build --file docker/Dockerfile .
# With --build-arg GPU=1 the image has CUDA too. Run that one with --gpus all.

FROM maven:3.9-eclipse-temurin-17 AS hadoop-jars
COPY docker/hadoop/pom.xml /pom.xml
RUN mvn --batch-mode --quiet --file /pom.xml dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory=/jars

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends krb5-user openjdk-17-jdk-headless procps \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/imagepipeline
COPY requirements.lock .
# tf-yarn 0.7.0 overwrites a file of Dask's `distributed`, which therefore goes in again.
RUN grep --invert-match '^nvidia-' requirements.lock | pip install --no-cache-dir --requirement /dev/stdin \
    && pip install --no-cache-dir --constraint requirements.lock --force-reinstall --no-deps distributed \
    && pip install --no-cache-dir --constraint requirements.lock apache-airflow-providers-postgres psycopg2-binary asyncpg

ARG GPU=0
RUN [ "$GPU" != 1 ] || pip install --no-cache-dir --constraint requirements.lock 'tensorflow[and-cuda]'

COPY --from=hadoop-jars /jars /opt/hadoop-jars
COPY pyproject.toml setup.py README.md LICENSE ./
COPY dags dags
COPY docker/hadoop docker/hadoop
COPY pipeline pipeline
COPY plugins plugins
COPY preprocessing preprocessing
RUN pip install --no-cache-dir --no-deps . \
    && useradd --create-home imagepipeline \
    && install --directory --owner imagepipeline /var/lib/hadoop /var/lib/airflow

USER imagepipeline
WORKDIR /home/imagepipeline
CMD ["imagepipeline", "--help"]
