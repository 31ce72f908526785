# Airflow's own image with the plugin and the DAGs, for its Helm chart. The stages have a Python of their own.
# Build from the repository's root: docker build --file docker/airflow.Dockerfile --tag imagepipeline-airflow .

FROM apache/airflow:3.3.2-python3.11
RUN mkdir /home/airflow/source
WORKDIR /home/airflow/source
COPY --chown=airflow:0 pyproject.toml requirements.lock setup.py README.md LICENSE ./
COPY --chown=airflow:0 dags dags
COPY --chown=airflow:0 pipeline pipeline
COPY --chown=airflow:0 plugins plugins
COPY --chown=airflow:0 preprocessing preprocessing
RUN pip install --no-cache-dir "apache-airflow==${AIRFLOW_VERSION}" . \
    && python -m venv /home/airflow/stages \
    && /home/airflow/stages/bin/pip install --no-cache-dir --constraint requirements.lock '.[beam,train]' \
    && cp --recursive dags/. "${AIRFLOW_HOME}/dags"

ENV IMAGEPIPELINE_PYTHON=/home/airflow/stages/bin/python
WORKDIR ${AIRFLOW_HOME}
