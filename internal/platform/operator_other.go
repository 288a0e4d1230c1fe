//go:build !linux && !darwin

package platform

import "errors"

func peerUser(uintptr) (uid int, err error) { return 0, errors.ErrUnsupported }
