# Three nodes to try Waxwing on, at localhost:7701 to 7703: `docker compose up`.
#
# This file has not been run by the project's tests, which have no Docker engine. The nodes have no tokens, so their
# ports are published on loopback only. docs/security.md says what they need before that changes.

x-node: &node
  build: .
  restart: on-failure
  stop_grace_period: 30s

x-settings: &settings
  WAXWING_HTTP: 0.0.0.0:7701
  WAXWING_PEER: 0.0.0.0:7801
  WAXWING_BOOTSTRAP: n1:7801,n2:7801,n3:7801
  WAXWING_INSECURE: "true"

services:
  n1:
    <<: *node
    environment:
      <<: *settings
      WAXWING_NAME: n1
      WAXWING_ADVERTISE_HTTP: 127.0.0.1:7701
      WAXWING_ADVERTISE_PEER: n1:7801
    ports: ["127.0.0.1:7701:7701"]
    volumes: ["n1:/var/lib/waxwing"]
  n2:
    <<: *node
    environment:
      <<: *settings
      WAXWING_NAME: n2
      WAXWING_ADVERTISE_HTTP: 127.0.0.1:7702
      WAXWING_ADVERTISE_PEER: n2:7801
    ports: ["127.0.0.1:7702:7701"]
    volumes: ["n2:/var/lib/waxwing"]
  n3:
    <<: *node
    environment:
      <<: *settings
      WAXWING_NAME: n3
      WAXWING_ADVERTISE_HTTP: 127.0.0.1:7703
      WAXWING_ADVERTISE_PEER: n3:7801
    ports: ["127.0.0.1:7703:7701"]
    volumes: ["n3:/var/lib/waxwing"]

volumes:
  n1:
  n2:
  n3:
