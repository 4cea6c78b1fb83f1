# Every role, with the CPU back end. From the repository's root:
#   docker build -f deploy/docker/cpu.Dockerfile -t lorafleet:0.1.0-cpu .
ARG BASE=debian:12-slim

FROM ${BASE} AS build
WORKDIR /src
COPY scripts/install-packages.sh scripts/
RUN scripts/install-packages.sh deb
COPY . .
RUN --mount=type=cache,target=/root/.cache make deb CUDA=OFF

FROM ${BASE}
# The package keeps a user that exists, and Kubernetes can check only a number for runAsNonRoot.
# The distribution's release fixes the versions, and its archive drops old ones.
# hadolint ignore=DL3008
RUN --mount=type=bind,from=build,source=/src/dist,target=/dist \
    groupadd --gid 10001 lorafleet \
    && useradd --no-log-init --uid 10001 --gid 10001 --home-dir /data lorafleet \
    && install -d -o 10001 -g 10001 /data /cache /models /keys \
    && apt-get update \
    && apt-get install -y --no-install-recommends /dist/lorafleet_*.deb curl \
    && rm -rf /var/lib/apt/lists/*
ENV LORAFLEET_HOST=0.0.0.0 LORAFLEET_DATA_DIR=/data XDG_CACHE_HOME=/cache HF_HOME=/models/huggingface
USER 10001:10001
EXPOSE 7000 8000 9464
ENTRYPOINT ["lorafleet"]
CMD ["--help"]
