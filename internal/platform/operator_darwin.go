package platform

import "golang.org/x/sys/unix"

func peerUser(socket uintptr) (uid int, err error) {
	peer, err := unix.GetsockoptXucred(int(socket), unix.SOL_LOCAL, unix.LOCAL_PEERCRED)
	if err != nil {
		return 0, err
	}
	return int(peer.Uid), nil
}
