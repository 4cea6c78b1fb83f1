# With compose.yaml, puts the worker on a GPU. Needs NVIDIA's container toolkit.
services:
  worker:
    image: lorafleet:0.1.0-cuda
    pull_policy: build
    build: {context: ../.., dockerfile: deploy/docker/cuda.Dockerfile}
    command: [worker, --device=cuda]
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
