//go:build !linux

package transport

func limitUnsent(uintptr, int) {}

func wantsMore(uintptr) bool { return true }
