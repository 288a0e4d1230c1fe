# The office network.
tags:
  db: [db1, db2]
  dev: [laptop]
  contractor: []

rules:
  - name: developers use the database
    from: tag:dev
    to: tag:db
    protocol: tcp
    ports: [5432, 8000-8100]
  - from: any
    to: any
    protocol: icmp
  - from: tag:contractor
    to: web
    ports: 443/tcp, 53
    services: [wiki]
    files: "*"
  - from: laptop
    to: [gateway, 192.168.1.0/24, internet]

grants:
  addresses:
    10.7.0.5: db1
  names:
    db: db1
  routes:
    192.168.0.0/16: [gateway]
  exits: [gateway]
  zones:
    office.example: [tag:dev]
    db.office.example: [db1]

settings:
  subnet: 10.7.0.0/24
  lease: 2m
  dns:
    suffixes: [office.example]
    upstreams: [10.7.0.53]

tests:
  - from: laptop
    allow: [db1:5432, gateway:egress, 192.168.1.9:22]
    deny: [db1:22]
  - from: tag:contractor
    allow:
      - web:service/wiki
    deny:
      - tag:db:5432
