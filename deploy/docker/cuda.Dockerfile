# Every role, with both back ends; only workers need it. From the repository's root:
#   docker build -f deploy/docker/cuda.Dockerfile -t lorafleet:0.1.0-cuda .
ARG CUDA_RELEASE=13.0.2
ARG BUILD_BASE=nvidia/cuda:${CUDA_RELEASE}-devel-ubuntu24.04
ARG BASE=nvidia/cuda:${CUDA_RELEASE}-runtime-ubuntu24.04

FROM ${BUILD_BASE} AS build
RUN test -e /usr/include/nccl.h -o -e /usr/local/cuda/include/nccl.h \
    || { echo "This base image has no NCCL header, which --tp needs. Choose another BUILD_BASE." && exit 1; }
WORKDIR /src
COPY scripts/install-packages.sh scripts/
RUN scripts/install-packages.sh deb
COPY . .
RUN --mount=type=cache,target=/root/.cache make deb CUDA=ON

FROM ${BASE}
RUN grep -q libnccl.so.2 /etc/ld.so.cache \
    || { echo "This base image has no NCCL library, which --tp needs. Choose another BASE." && exit 1; }
# NCCL opens libibverbs for RDMA.
# The package keeps a user that exists, and Kubernetes can check only a number for runAsNonRoot.
# The distribution's release fixes the versions, and its archive drops old ones.
# hadolint ignore=DL3008
RUN --mount=type=bind,from=build,source=/src/dist,target=/dist \
    groupadd --gid 10001 lorafleet \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /data lorafleet \
    && install -d -o 10001 -g 10001 /data /cache /models /keys \
    && apt-get update \
    && apt-get install -y --no-install-recommends /dist/lorafleet_*.deb curl ibverbs-providers libibverbs1 \
    && rm -rf /var/lib/apt/lists/*
ENV LORAFLEET_HOST=0.0.0.0 LORAFLEET_DATA_DIR=/data XDG_CACHE_HOME=/cache HF_HOME=/models/huggingface
USER 10001:10001
EXPOSE 7000 8000 9464
ENTRYPOINT ["lorafleet"]
CMD ["--help"]
