# docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  worker: &gpu
    environment:
      DENSA_DEVICE: cuda:0
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }

  trainer: *gpu
