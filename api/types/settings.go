package types

// Settings is what `edgevpn set` shows.
type Settings struct {
	Network string    `json:"network"` // its ID
	State   NodeState `json:"state"`
	// Failure says why the node is down again after it was told to come up.
	Failure  string    `json:"failure,omitempty"`
	Settings []Setting `json:"settings"`
}

// NodeState says whether a daemon is connected to its network.
type NodeState string

// The states, in the order in which `edgevpn down` and `edgevpn up` lead through them.
const (
	NodeUp       NodeState = "up"
	NodeStopping NodeState = "stopping"
	NodeDown     NodeState = "down"
	NodeStarting NodeState = "starting"
)

// Setting is one of a daemon's flags, with its value.
type Setting struct {
	Name   string        `json:"name"`  // the flag's, without dashes
	Value  string        `json:"value"` // as the flag takes it, or HiddenValue
	Source SettingSource `json:"source"`
	// Default says what an empty value stands for, if that is more than nothing.
	Default string `json:"default,omitempty"`
	// Note says why the value has no effect for now.
	Note string `json:"note,omitempty"`
	// NeedsRestart marks a setting that cannot change while the daemon runs.
	NeedsRestart bool `json:"needs_restart,omitempty"`
	// RootOnly marks one that an operator may not change.
	RootOnly bool `json:"root_only,omitempty"`
}

// HiddenValue stands for a secret.
const HiddenValue = "(hidden)"

// SettingSource is where a value comes from.
type SettingSource string

// The sources. Each beats those after it.
const (
	SourceFlag        SettingSource = "flag" // the daemon's command line
	SourceSet         SettingSource = "set"
	SourceFile        SettingSource = "file" // its --env-file
	SourceEnvironment SettingSource = "environment"
	SourceDefault     SettingSource = "default"
)

// SettingsChange changes settings, all or none.
type SettingsChange struct {
	// Set holds values by their settings' names. A list is comma-separated.
	Set map[string]string `json:"set,omitempty"`
	// Reset names settings that go back to what the file, the environment or the default gives.
	Reset []string `json:"reset,omitempty"`
}
