# The site defaults of docker/compose.yaml: every job runs on its YARN.
cluster:
  launcher: yarn
