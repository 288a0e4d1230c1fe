package platform

import "golang.org/x/sys/unix"

func peerUser(socket uintptr) (uid int, err error) {
	peer, err := unix.GetsockoptUcred(int(socket), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
