# Stands in for Docker Hub's postgres image, with its user, folders and variables.
ARG BASE
FROM ${BASE}

RUN apt-get update --quiet \
    && apt-get install --quiet --yes --no-install-recommends postgresql-17 \
    && install -d -o postgres -g postgres -m 700 /var/lib/postgresql/data
ENV PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/var/lib/postgresql/data
COPY start-postgres /usr/local/bin/
USER postgres
STOPSIGNAL SIGINT
CMD ["start-postgres"]
