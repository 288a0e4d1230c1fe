# A web server that only the network's members can reach, as web.edgevpn.internal:
#
#   EDGEVPNTOKEN=$(cat token) docker compose -f deploy/compose.yaml up --build
services:
  # A container's network ends when it stops, also for those who share it. So it
  # belongs to one that does nothing else, and the other two can restart freely.
  # Ports, sysctls and DNS settings go here.
  network:
    image: busybox:stable
    command: [sleep, infinity]
    init: true
    user: nobody
    cap_drop: [ALL]
    read_only: true
    restart: unless-stopped

  edgevpn:
    build: ..
    image: edgevpn
    network_mode: service:network
    environment:
      EDGEVPNTOKEN: ${EDGEVPNTOKEN:?set it to the token of the network}
      EDGEVPNNAME: web
      EDGEVPNKEEPBLOCK: "true" # while it restarts, nothing of web's leaves beside the tunnel
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    devices: [/dev/net/tun]
    # read_only would cover /etc/hosts too, which gives web the members' names.
    security_opt: ["no-new-privileges:true"]
    volumes: ["state:/var/lib/edgevpn"]
    depends_on:
      network: {condition: service_started, restart: true}
    restart: unless-stopped

  web:
    image: nginx:stable-alpine
    network_mode: service:network
    depends_on:
      network: {condition: service_started, restart: true}
      edgevpn: {condition: service_healthy}
    restart: unless-stopped

volumes:
  state:
