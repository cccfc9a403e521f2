# From the repository's root: docker build -f docker/Dockerfile -t densa .
# PyTorch's Linux wheel carries CUDA, so one image serves the node and every kind of worker.
FROM python:3.11-slim

COPY . /source
RUN pip install --no-cache-dir /source \
    && useradd --system --uid 10001 --create-home densa \
    && install -d -o densa -m 700 /data

USER 10001
ENV DENSA_DATA_DIR=/data DENSA_LOG_FORMAT=json
VOLUME /data
EXPOSE 11112 8080
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz', timeout=5)"]
ENTRYPOINT ["densa"]
CMD ["serve"]
