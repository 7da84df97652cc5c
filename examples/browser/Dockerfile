# Any image with Debian's apt-get will do as the base.
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE}
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        chromium-headless-shell fonts-dejavu-core python3 \
    && rm -rf /var/lib/apt/lists/*
USER nobody
ENV HOME=/tmp
WORKDIR /tmp
