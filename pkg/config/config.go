// Package config turns the token, flags and environment into validated, typed
// values. Each file is one group of settings: its flags, the type they become,
// and the function that reads one into the other.
package config

import "fmt"

const categoryNode = "Node"

// invalid is the error for a flag's value. fix completes "give ...".
func invalid(flag, value, fix string) error {
	return fmt.Errorf("--%s %q is not valid: give %s", flag, value, fix)
}
