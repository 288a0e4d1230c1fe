# The commands, flags and HTTP routes of EdgeVPN 0.35. A flag leads to its variable, if it has one.
common:
  config: EDGEVPNCONFIG
  token: EDGEVPNTOKEN
  log-level: EDGEVPNLOGLEVEL
  libp2p-log-level: EDGEVPNLIBP2PLOGLEVEL
  mtu: EDGEVPNMTU
  packet-mtu: EDGEVPNPACKETMTU
  bootstrap-iface: EDGEVPNBOOTSTRAPIFACE
  timeout: EDGEVPNTIMEOUT
  channel-buffer-size: EDGEVPNCHANNELBUFFERSIZE
  concurrency:
  listen-maddrs: EDGEVPNLISTENMADDRS
  dht-announce-maddrs: EDGEVPNDHTANNOUNCEMADDRS
  dht: EDGEVPNDHT
  mdns: EDGEVPNMDNS
  discovery-interval: EDGEVPNDHTINTERVAL
  discovery-bootstrap-peers: EDGEVPNBOOTSTRAPPEERS
  ledger-announce-interval: EDGEVPNLEDGERINTERVAL
  ledger-synchronization-interval: EDGEVPNLEDGERSYNCINTERVAL
  ledger-state: EDGEVPNLEDGERSTATE
  ownership: EDGEVPNOWNERSHIP
  ownership-ttl: EDGEVPNOWNERSHIPTTL
  aliveness-healthcheck-interval: HEALTHCHECKINTERVAL
  aliveness-healthcheck-scrub-interval: HEALTHCHECKSCRUBINTERVAL
  aliveness-healthcheck-max-interval: HEALTHCHECKMAXINTERVAL
  privkey-cache: EDGEVPNPRIVKEYCACHE
  privkey-cache-dir: EDGEVPNPRIVKEYCACHEDIR
  static-peertable: EDGEVPNSTATICPEERTABLE
  blacklist: EDGEVPNBLACKLIST
  whitelist: EDGEVPNWHITELIST
  holepunch: EDGEVPNHOLEPUNCH
  natservice: EDGEVPNNATSERVICE
  natmap: EDGEVPNNATMAP
  nat-ratelimit: EDGEVPNNATRATELIMIT
  nat-ratelimit-global: EDGEVPNNATRATELIMITGLOBAL
  nat-ratelimit-peer: EDGEVPNNATRATELIMITPEER
  nat-ratelimit-interval: EDGEVPNNATRATELIMITINTERVAL
  autorelay: EDGEVPNAUTORELAY
  autorelay-static-peer: EDGEVPNAUTORELAYPEERS
  autorelay-static-only: EDGEVPNAUTORELAYSTATICONLY
  autorelay-discovery-interval: EDGEVPNAUTORELAYDISCOVERYINTERVAL
  low-profile: EDGEVPNLOWPROFILE
  relay-service: EDGEVPN_RELAY_SERVICE
  relay-service-network-only: EDGEVPN_RELAY_SERVICE_NETWORK_ONLY
  relay-service-acl-refresh: EDGEVPN_RELAY_SERVICE_ACL_REFRESH
  relay-service-max-data: EDGEVPN_RELAY_MAX_DATA
  relay-service-max-duration: EDGEVPN_RELAY_MAX_DURATION
  relay-service-max-circuits: EDGEVPN_RELAY_MAX_CIRCUITS
  relay-service-reservation-ttl: EDGEVPN_RELAY_RESERVATION_TTL
  relay-service-buffer-size: EDGEVPN_RELAY_BUFFER_SIZE
  connection-low-water: EDGEVPN_CONNECTION_LOW_WATER
  connection-high-water: EDGEVPN_CONNECTION_HIGH_WATER
  limit-enable: LIMITENABLE
  limit-file: LIMITFILE
  max-connections: EDGEVPNMAXCONNS
  limit-scope: LIMITSCOPE
  limit-config-fd: LIMITCONFIGFD
  limit-config-streams: LIMITCONFIGSTREAMS
  limit-config-streams-inbound: LIMITCONFIGSTREAMSINBOUND
  limit-config-streams-outbound: LIMITCONFIGSTREAMSOUTBOUND
  limit-config-conn: LIMITCONFIGCONNS
  limit-config-conn-inbound: LIMITCONFIGCONNSINBOUND
  limit-config-conn-outbound: LIMITCONFIGCONNSOUTBOUND
  peerguard: PEERGUARD
  peergate: PEERGATE
  peergate-relaxed: PEERGATE_RELAXED
  peergate-autoclean: PEERGATE_AUTOCLEAN
  peergate-auth: PEERGATE_AUTH
  peergate-interval: EDGEVPNPEERGATEINTERVAL
commands:
  - names: [""]
    flags:
      g:
      b:
      key-otp-interval:
      address: ADDRESS
      interface: IFACE
      router: ROUTER
      api: API
      api-listen: APILISTEN
      debug:
      dhcp: DHCP
      lease-dir: DHCPLEASEDIR
      dns: DNSADDRESS
      dns-forwarder: DNSFORWARD
      dns-forward-server: DNSFORWARDSERVER
      dns-cache-size: DNSCACHESIZE
      egress: EGRESS
      egress-announce-time: EGRESSANNOUNCE
      transient-conn: TRANSIENTCONN
  - names: [start]
  - names: [api]
    flags:
      listen:
      debug:
      enable-healthchecks: ENABLE_HEALTHCHECKS
  - names: [service-add, sa]
    flags:
      name:
      address:
  - names: [service-connect, sc]
    flags:
      name:
      address:
  - names: [file-send, fs]
    flags:
      name:
      path:
  - names: [file-receive, fr]
    flags:
      name:
      path:
  - names: [dns]
    flags:
      listen: DNSADDRESS
      dns-forwarder:
      dns-forward-server:
      dns-cache-size:
  - names: [proxy]
    flags:
      listen: PROXYLISTEN
      interval: PROXYINTERVAL
      dead-interval: PROXYDEADINTERVAL
      api: API
      api-listen: APILISTEN
      debug:
  - names: [peergater ecdsa-genkey]
    bare: true
    flags:
      privkey:
      pubkey:
routes:
  - GET /api/summary
  - GET /api/machines
  - GET /api/nodes
  - GET /api/peerstore
  - GET /api/users
  - GET /api/services
  - GET /api/files
  - GET /api/blockchain
  - GET /api/ledger
  - GET /api/ledger/BUCKET
  - GET /api/ledger/BUCKET/KEY
  - PUT /api/ledger/BUCKET/KEY/VALUE
  - DELETE /api/ledger/BUCKET
  - DELETE /api/ledger/BUCKET/KEY
  - GET /api/dns
  - POST /api/dns
  - GET /api/metrics
  - GET /api/metrics/peer/ID
  - GET /api/metrics/protocol/NAME
  - GET /api/metrics/peer
  - GET /api/metrics/protocol
  - GET /api/peergate
  - PUT /api/peergate/enable
  - PUT /api/peergate/disable
  - GET /
  - GET /app
  - GET /app/*
  - GET /assets/*
  - GET /favicon.svg
  - GET /debug/pprof/*
