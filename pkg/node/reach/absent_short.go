//go:build shorttimers

package reach

// The endurance test's build reaches this bound in minutes, as it does the ledger's bound on the dead.
const maxAbsent = 32
