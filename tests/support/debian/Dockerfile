# An image as a user would write it, with no thought of Fairshare: root, no WORKDIR, and a CMD.
ARG BASE
FROM $BASE
RUN apt-get update --quiet \
    && apt-get install --quiet --yes --no-install-recommends netbase \
    && rm -r /var/lib/apt/lists
ARG PIP_INDEX_URL
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir numpy
ENV PATH=/opt/venv/bin:$PATH
COPY main.py .
CMD ["python3", "main.py"]
