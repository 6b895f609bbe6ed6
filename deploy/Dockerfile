# From the repository's root:
#   docker build -f deploy/Dockerfile -t spanwatch .
#   docker build -f deploy/Dockerfile -t spanwatch:cuda --build-arg CUDA=1 .

# It has glibc, libstdc++, CA certificates, and the zlib that cuDNN links. It has no shell.
ARG BASE_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ make python3-pip \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src

ARG CUDA=0
COPY Makefile ./
RUN --mount=type=cache,target=/root/.cache/pip make libtorch CUDA="$CUDA"

COPY . .
# The cached target folder may be newer than these sources, and pass for up to date.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    touch build.rs \
    && make binary CUDA="$CUDA" \
    && deploy/image/stage-program.sh target/release/spanwatch .deps/libtorch/torch /stage
RUN --mount=type=cache,target=/root/.cache/huggingface deploy/image/stage-model.sh /stage

FROM $BASE_IMAGE
LABEL org.opencontainers.image.title="spanwatch" \
      org.opencontainers.image.description="Flags the spans of a streaming LLM answer that its prompt does not support"

# What changes least comes first, so that a new binary leaves the large layers as they are.
COPY --from=build /stage/hub /opt/spanwatch/hub
COPY --from=build /stage/base /opt/spanwatch/base
COPY --from=build /stage/lib /opt/spanwatch/lib
COPY --from=build /stage/share /opt/spanwatch/share
COPY --from=build /stage/bin /opt/spanwatch/bin

ENV PATH=/opt/spanwatch/bin:/usr/local/bin:/usr/bin:/bin \
    HF_HUB_CACHE=/opt/spanwatch/hub \
    SPANWATCH_LISTEN=0.0.0.0:50051 \
    SPANWATCH_HTTP_LISTEN=0.0.0.0:9090
# The GPU's driver comes from the host: NVIDIA's toolkit reads the first, and GKE mounts the second.
# NVIDIA_VISIBLE_DEVICES is left unset, since `all` would show a pod GPUs that it did not ask for.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# Kubernetes can verify runAsNonRoot only for a number.
USER 65532:65532
EXPOSE 50051 9090
ENTRYPOINT ["/opt/spanwatch/bin/spanwatch"]
CMD ["serve"]
