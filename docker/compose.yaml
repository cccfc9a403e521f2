# A node, a worker, Redis and an Orthanc that routes mammograms to the node.
# Needs DENSA_API_TOKEN, REDIS_PASSWORD and ORTHANC_PASSWORD, of letters and digits.
name: densa

x-densa: &densa
  image: densa
  build: { context: .., dockerfile: docker/Dockerfile }
  restart: unless-stopped
  init: true
  stop_grace_period: 90s
  cap_drop: [ALL]
  depends_on: [redis]

x-shared: &shared
  DENSA_API_TOKEN: ${DENSA_API_TOKEN:?set DENSA_API_TOKEN}
  DENSA_BROKER: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD}@redis:6379

services:
  node:
    <<: *densa
    command: [serve]
    environment:
      <<: *shared
      DENSA_DICOM_HOST: 0.0.0.0
      DENSA_HTTP_HOST: 0.0.0.0
      DENSA_ALLOWED_SENDERS: ORTHANC
      DENSA_SEND_TO: ORTHANC@orthanc:4242
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["node:/data"]

  worker:
    <<: *densa
    command: [worker, --node, "http://node:8080"]
    environment: *shared
    healthcheck: { disable: true } # it listens on no port; the node's /healthz covers it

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
  orthanc:
