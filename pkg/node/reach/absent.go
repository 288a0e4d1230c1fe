//go:build !shorttimers

package reach

// maxAbsent bounds the members that are remembered although the ledger no longer lists them as live.
const maxAbsent = 1024
