FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -tags urfave_cli_no_docs -trimpath -ldflags=-s -o /image/usr/bin/edgevpn ./cmd/edgevpn \
 && install -d -m 0700 /image/var/lib/edgevpn \
 && install -D -m 0644 -t /image/etc/ssl/certs /etc/ssl/certs/ca-certificates.crt

# The user is root, since container engines give an added capability to no
# other. NET_ADMIN is the only one that it needs.
FROM scratch
COPY --from=build /image/ /
ENV PATH=/usr/bin EDGEVPNSTATEDIR=/var/lib/edgevpn
VOLUME /var/lib/edgevpn
HEALTHCHECK --interval=15s --timeout=10s --start-period=15s CMD ["/usr/bin/edgevpn", "health"]
ENTRYPOINT ["/usr/bin/edgevpn"]
