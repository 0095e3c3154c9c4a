# Three replicas and three ZooKeepers on one host, with tokens, ACLs and TLS. Bring your own Mesos.
#
#   ./prepare https://mesos1.example.com:5050,https://mesos2.example.com:5050,…
#   docker compose run --rm init
#   docker compose up --detach --wait

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  user: zookeeper
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-zookeeper-environment: &zookeeper-environment
  # ../zookeeper/environment says why.
  SERVER_JVMFLAGS: -Xmx2g -XX:+ExitOnOutOfMemoryError
  JMXDISABLE: "true"

x-hasched: &hasched
  build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
  depends_on: [zk1, zk2, zk3]
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *hasched
  command: [serve]
  restart: unless-stopped
  stop_grace_period: 15s
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - import sys, requests; requests.get(sys.argv[1], verify=sys.argv[2]).raise_for_status()
      - https://localhost:8470/readyz
      - /etc/hasched/tls/ca.pem
    interval: 10s
    timeout: 5s
    start_period: 30s

# Every setting of ../hasched.toml is such a variable.
x-settings: &settings
  HASCHED_ZK: zk://zk1:2281,zk2:2281,zk3:2281/hasched
  HASCHED_ZK_AUTH_FILE: /etc/hasched/shared/zk-auth
  HASCHED_ZK_TLS_CA: /etc/hasched/tls/ca.pem
  HASCHED_ZK_TLS_CERT: /etc/hasched/tls/cert.pem
  HASCHED_ZK_TLS_KEY: /etc/hasched/tls/key.pem
  HASCHED_LISTEN: 0.0.0.0:8470
  HASCHED_TOKENS_FILE: /etc/hasched/shared/tokens
  HASCHED_SECRETS_KEY_FILE: /etc/hasched/shared/secrets-key
  HASCHED_TLS_CA: /etc/hasched/tls/ca.pem
  HASCHED_TLS_CERT: /etc/hasched/tls/cert.pem
  HASCHED_TLS_KEY: /etc/hasched/tls/key.pem
  # These come from .env, which ./prepare writes.
  HASCHED_MASTER: ${HASCHED_MASTER:?run ./prepare first}
  HASCHED_MESOS_CA: ${HASCHED_MESOS_CA:-}
  HASCHED_MESOS_CREDENTIALS_FILE: ${HASCHED_MESOS_CREDENTIALS_FILE:-}
  HASCHED_DEFAULT_USER: ${HASCHED_DEFAULT_USER:-nobody}

services:
  zk1:
    <<: *zookeeper
    environment: {<<: *zookeeper-environment, ZOO_MY_ID: "1"}
    volumes:
      - ./private/zoo.cfg:/conf/zoo.cfg:ro
      - ./private/zk1:/etc/zookeeper/tls:ro
      - zk1:/data

  zk2:
    <<: *zookeeper
    environment: {<<: *zookeeper-environment, ZOO_MY_ID: "2"}
    volumes:
      - ./private/zoo.cfg:/conf/zoo.cfg:ro
      - ./private/zk2:/etc/zookeeper/tls:ro
      - zk2:/data

  zk3:
    <<: *zookeeper
    environment: {<<: *zookeeper-environment, ZOO_MY_ID: "3"}
    volumes:
      - ./private/zoo.cfg:/conf/zoo.cfg:ro
      - ./private/zk3:/etc/zookeeper/tls:ro
      - zk3:/data

  # Not part of `up`: after a loss of ZooKeeper's data, it would put an empty store in the way of
  # the restore.
  init:
    <<: *hasched
    profiles: [init]
    command: [init]
    environment: *settings
    volumes:
      - ./private/shared:/etc/hasched/shared:ro
      - ./private/replica1:/etc/hasched/tls:ro

  replica1:
    <<: *replica
    environment:
      <<: *settings
      HASCHED_NAME: replica1
      HASCHED_ADVERTISE: https://replica1:8470
    ports: ["127.0.0.1:8470:8470"]
    volumes:
      - ./private/shared:/etc/hasched/shared:ro
      - ./private/replica1:/etc/hasched/tls:ro

  replica2:
    <<: *replica
    environment:
      <<: *settings
      HASCHED_NAME: replica2
      HASCHED_ADVERTISE: https://replica2:8470
    ports: ["127.0.0.1:8471:8470"]
    volumes:
      - ./private/shared:/etc/hasched/shared:ro
      - ./private/replica2:/etc/hasched/tls:ro

  replica3:
    <<: *replica
    environment:
      <<: *settings
      HASCHED_NAME: replica3
      HASCHED_ADVERTISE: https://replica3:8470
    ports: ["127.0.0.1:8472:8470"]
    volumes:
      - ./private/shared:/etc/hasched/shared:ro
      - ./private/replica3:/etc/hasched/tls:ro

volumes:
  zk1:
  zk2:
  zk3:
