# The site defaults of docker/compose.gpu.yaml: every job runs on its YARN, with CUDA in its environment.
cluster:
  launcher: yarn
train:
  device: gpu
