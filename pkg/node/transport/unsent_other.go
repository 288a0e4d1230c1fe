//go:build !linux

package transport

func limitUnsent(uintptr) {}

func wantsMore(uintptr) bool { return true }
