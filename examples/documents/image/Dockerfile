FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends curl jq poppler-utils && rm -r /var/lib/apt/lists
COPY pdf.sh /pdf.sh
USER 65534
