//go:build !linux

package files

import "os"

// startFlush leaves all the writing to the final sync.
func startFlush(*os.File) {}
