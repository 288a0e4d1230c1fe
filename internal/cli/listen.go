package cli

import (
	"net"

	"go.uber.org/zap"
)

const openToAll = "listening, with no password, for every host that can reach this address: use 127.0.0.1 to serve this host alone"

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// logListening says where a command takes its clients, and warns if it is open to any host.
func logListening(log *zap.Logger, at net.Addr, open bool) {
	if open && !isLoopback(at.String()) {
		log.Warn(openToAll, zap.Stringer("address", at))
	} else {
		log.Info("listening", zap.Stringer("address", at))
	}
}
