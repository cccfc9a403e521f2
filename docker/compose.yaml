# A node, a worker, a trainer, Redis and an Orthanc that routes mammograms to the node.
# Needs DENSA_API_TOKEN, REDIS_PASSWORD and ORTHANC_PASSWORD, of letters and digits.
# WORKER_TOKEN, from `densa tokens add`, gives the worker and the trainer a token of their own.
name: densa

x-densa: &densa
  image: densa
  pull_policy: never # the node's build makes it
  restart: unless-stopped
  init: true
  stop_grace_period: 90s
  cap_drop: [ALL]
  shm_size: 2gb # training's loaders pass their batches through it

x-shared: &shared
  DENSA_API_TOKEN: ${DENSA_API_TOKEN:?set DENSA_API_TOKEN}
  DENSA_BROKER: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379

services:
  node:
    <<: *densa
    build: { context: .., dockerfile: docker/Dockerfile }
    pull_policy: build
    depends_on: [redis]
    command: [serve]
    environment:
      <<: *shared
      DENSA_DICOM_HOST: 0.0.0.0
      DENSA_HTTP_HOST: 0.0.0.0
      DENSA_ALLOWED_SENDERS: ORTHANC
      DENSA_SEND_TO: ORTHANC@orthanc:4242
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["node:/data"]

  worker: &worker
    <<: *densa
    depends_on: [redis, node]
    command: [worker, --node, "http://node:8080"]
    environment:
      <<: *shared
      DENSA_API_TOKEN: ${WORKER_TOKEN:-${DENSA_API_TOKEN}}
    healthcheck: { disable: true } # it listens on no port; the node's /healthz covers it

  trainer:
    <<: *worker
    command: [worker, --training, --node, "http://node:8080"]
    volumes: ["trainer:/data"]

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set REDIS_PASSWORD}"]

  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    environment:
      ORTHANC_JSON: >-
        {"RegisteredUsers": {"admin": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}"},
         "AuthenticationEnabled": true,
         "DicomModalities": {"densa": ["DENSA", "node", 11112]},
         "LuaScripts": ["/route.lua"],
         "LuaHeartBeatPeriod": 5}
    ports: ["127.0.0.1:8042:8042", "127.0.0.1:4242:4242"]
    volumes: ["orthanc:/var/lib/orthanc/db", "./route.lua:/route.lua:ro"]

volumes:
  node:
  trainer:
  orthanc:
