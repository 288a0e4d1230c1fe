// Package health holds the form in which every part of the daemon reports a
// lasting fault.
package health

// Warning is a fault that holds now. Components compute their warnings from
// their present state, so one goes away with its cause.
type Warning struct {
	// Code is a stable name for scripts, such as "address-conflict".
	Code string `json:"code"`
	// Message says what is wrong and what to do about it.
	Message string `json:"message"`
}
