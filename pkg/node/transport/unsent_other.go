//go:build !linux

package transport

import "time"

func (*unsentLimit) tune(uintptr, time.Time) {}

func wantsMore(uintptr) bool { return true }
