# Gives the YARN of compose.yaml this machine's NVIDIA cards, the image CUDA, and every job `device: gpu`:
#
#     PICTURES=~/pictures docker compose --file docker/compose.yaml --file docker/compose.gpu.yaml up --build
x-site: &site
  volumes: ["./site.gpu.yaml:/etc/imagepipeline/site.yaml:ro"]

services:
  hadoop:
    <<: *site
    build:
      args: {GPU: 1}
    shm_size: 2gb # NCCL exchanges gradients through /dev/shm, of which Docker gives 64 MB.
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  api-server: *site
  dag-processor: *site
  scheduler: *site
