# Gives the worker of compose.yaml this machine's GPUs. Name both files, with TORCH_BUILD=cu130.
services:
  ray-worker:
    image: pdeloom:${TORCH_BUILD:?name a CUDA build of torch, such as cu130}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
