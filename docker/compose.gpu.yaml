# Gives the YARN of compose.yaml this machine's NVIDIA cards, and the image CUDA:
#
#     PICTURES=~/pictures docker compose --file docker/compose.yaml --file docker/compose.gpu.yaml up --build
services:
  hadoop:
    build:
      args: {GPU: 1}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
