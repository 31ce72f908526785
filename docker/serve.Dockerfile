# `imagepipeline serve` alone, without TensorFlow, Beam, Airflow or Java.
# Build from the repository's root: docker build --file docker/serve.Dockerfile --tag imagepipeline-serve .

FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock setup.py README.md LICENSE ./
COPY dags dags
COPY pipeline pipeline
COPY plugins plugins
COPY preprocessing preprocessing
RUN python -m venv --without-pip /opt/serve \
    && pip --python /opt/serve/bin/python install --no-cache-dir --constraint requirements.lock '.[serve]'

FROM python:3.11-slim-bookworm
COPY --from=build /opt/serve /opt/serve
# KServe puts the model in /mnt/models. A volume at /model lands there too.
RUN useradd --create-home --uid 1000 imagepipeline && mkdir /mnt/models && ln --symbolic /mnt/models /model
USER 1000
EXPOSE 8080
ENTRYPOINT ["/opt/serve/bin/imagepipeline", "serve", "--host=0.0.0.0"]
CMD ["/mnt/models"]
