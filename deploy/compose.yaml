# A coordinator and its workers on one host. See docs/containers.md.
x-spotsne: &spotsne
  image: ${SPOTSNE_IMAGE:-spotsne}
  user: ${SPOTSNE_USER:?set it to your UID:GID, from `id -u`:`id -g`}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *spotsne
    command: >-
      coordinator --state /state --listen 0.0.0.0:7700 --advertise coordinator --data-root /data
      --worker-cluster-file /worker/cluster.toml
    ports: ["127.0.0.1:${SPOTSNE_PORT:-7700}:7700"]
    volumes: ["state:/state", "worker:/worker", "${SPOTSNE_DATA:?set it to your data directory}:/data:ro"]
    healthcheck:
      test: [CMD, spotsne, health, --cluster, /state/cluster.toml]
      interval: 10s
    restart: unless-stopped
    stop_grace_period: 60s

  worker:
    <<: *spotsne
    command: worker --cluster /worker/cluster.toml --threads ${SPOTSNE_THREADS:-4}
    volumes: ["worker:/worker:ro", "${SPOTSNE_DATA}:/data:ro", /tmp]
    mem_limit: ${SPOTSNE_MEMORY:-4g}
    deploy: { replicas: 2 }
    depends_on: [coordinator]
    restart: unless-stopped
    stop_grace_period: 60s

  client:
    <<: *spotsne
    profiles: [client]
    volumes: ["state:/state:ro", "${SPOTSNE_DATA}:/data", /tmp]

volumes:
  state:
  # The workers' cluster file, apart from the state, which contains the admin's token.
  worker:
