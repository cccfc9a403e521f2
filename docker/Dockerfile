# From the repository's root: docker build -f docker/Dockerfile -t densa .
# PyTorch's Linux wheel carries CUDA, so one image serves the node and every kind of worker.
FROM python:3.11-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && useradd --system --uid 10001 --create-home densa \
    && install -d -o densa -m 700 /data

USER 10001
ENV DENSA_DATA_DIR=/data DENSA_LOG_FORMAT=json
VOLUME /data
EXPOSE 11112 8080
HEALTHCHECK --start-period=60s CMD ["densa", "health"]
ENTRYPOINT ["densa"]
CMD ["serve"]
