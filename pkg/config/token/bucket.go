package token

import "time"

// Bucket declares an owned bucket in the config file.
type Bucket struct {
	Owner       string        `yaml:"owner,omitempty"`
	Expiry      string        `yaml:"expiry,omitempty"`
	TTL         time.Duration `yaml:"ttl,omitempty"`
	Reclaimable *bool         `yaml:"reclaimable,omitempty"`
}
