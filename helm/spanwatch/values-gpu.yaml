# One NVIDIA GPU for each pod. Name an image that was built for CUDA.
# Nothing here has been measured on a GPU.
settings:
  # `auto` would fall back to the CPU.
  device: cuda
  # The KV cache takes most of the card's free memory. Set this if the card is shared.
  # cache_mib: 8192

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
