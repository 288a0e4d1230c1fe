// Package secret judges the passwords and bearer tokens that users choose.
package secret

import "fmt"

const shortest = 16

// Check refuses a secret that strangers could guess, by the name of its setting. An empty one is no secret, and passes.
func Check(setting, secret string) error {
	if secret != "" && len(secret) < shortest {
		return fmt.Errorf("%s is easy to guess: give at least %d characters, such as those of `openssl rand -hex 16`", setting, shortest)
	}
	return nil
}
