// Package order has the comparison that package cmp lacks.
package order

// Bools is cmp.Compare for booleans: false comes before true.
func Bools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}
