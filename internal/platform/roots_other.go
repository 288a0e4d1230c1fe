//go:build !linux

package platform

import "context"

// SetBrowserRoot has nothing to do where browsers use the system's store.
func SetBrowserRoot(context.Context, RootCertificate) (stores []string, err error) { return nil, nil }
