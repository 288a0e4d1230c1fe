# A web server that only the network's members can reach, as web.edgevpn.internal:
#
#   EDGEVPNTOKEN=$(cat token) docker compose -f deploy/compose.yaml up --build
services:
  edgevpn:
    build: ..
    image: edgevpn
    environment:
      EDGEVPNTOKEN: ${EDGEVPNTOKEN:?set it to the token of the network}
      EDGEVPNNAME: web
    cap_drop: [ALL]
    cap_add: [NET_ADMIN]
    devices: [/dev/net/tun]
    read_only: true
    security_opt: ["no-new-privileges:true"]
    volumes: ["state:/var/lib/edgevpn"]
    restart: unless-stopped

  web:
    image: nginx:stable-alpine
    network_mode: service:edgevpn
    depends_on:
      edgevpn: {condition: service_healthy, restart: true}
    restart: unless-stopped

volumes:
  state:
