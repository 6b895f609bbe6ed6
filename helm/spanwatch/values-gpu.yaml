# One NVIDIA GPU for each pod. Name an image that was built for CUDA.
# Nothing here has been measured on a GPU.
settings:
  # `auto` would fall back to the CPU.
  device: cuda
  # Allocated on the card at start. Raise it to what the card has left after two models.
  cache_mib: 8192

resources:
  limits:
    nvidia.com/gpu: 1

tolerations:
  - key: nvidia.com/gpu
    operator: Exists
    effect: NoSchedule

# A surge pod would wait for ever if no GPU is spare.
strategy:
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: 1
