# The Docker engine beside each agent on Kubernetes.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update --quiet \
    && apt-get install --quiet --yes --no-install-recommends ca-certificates docker-cli docker.io iptables tini \
    && rm -r /var/lib/apt/lists

COPY start-engine /usr/local/bin/
ENV DOCKER_HOST=unix:///run/engine/docker.sock
ENTRYPOINT ["tini", "--", "unshare", "--cgroup", "start-engine"]
