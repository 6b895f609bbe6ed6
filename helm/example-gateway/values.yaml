# Your gateway. It finds spanwatch at $VERIFIER_ADDRESS.
image: my-gateway:1.0.0
# The time that the gateway itself takes to stop.
shutdownSeconds: 30

spanwatch:
  mode: sidecar
