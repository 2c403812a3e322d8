# All four services and the command line. BASE is any Debian image with Python 3.11 or later.
ARG BASE=python:3.13-slim-trixie
FROM ${BASE}

ARG PIP_INDEX_URL
ARG PIP_NO_CACHE_DIR=1
ARG PIP_DISABLE_PIP_VERSION_CHECK=1

# A new volume takes the owner of the folder that it is mounted on.
RUN apt-get update --quiet \
    && apt-get install --quiet --yes --no-install-recommends tini \
    && rm -r /var/lib/apt/lists \
    && groupadd --gid 10001 fairshare \
    && useradd --uid 10001 --gid 10001 --home-dir /tmp --no-create-home fairshare \
    && install -d -o fairshare -g fairshare /etc/fairshare/ca /etc/fairshare/dispatcher /etc/fairshare/agent \
    && python3 -m venv /opt/fairshare

ENV PATH=/opt/fairshare/bin:$PATH \
    FAIRSHARE_API_LISTEN=0.0.0.0:8080 \
    FAIRSHARE_DISPATCHER_LISTEN=0.0.0.0:7443 \
    FAIRSHARE_METRICS_LISTEN=0.0.0.0:9464
EXPOSE 7443 8080 9464

# As process 1, a service would lose a SIGTERM sent while it starts, and be killed later with work in hand.
ENTRYPOINT ["tini", "--"]
CMD ["fairshare", "--help"]

# The dependencies come first, so that a change to the source does not install them again.
COPY pyproject.toml requirements.txt /src/
RUN python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        < /src/pyproject.toml > /src/dependencies.txt \
    && pip install --quiet --constraint /src/requirements.txt --requirement /src/dependencies.txt

COPY . /src/
RUN pip install --quiet --no-deps /src
USER 10001:10001
