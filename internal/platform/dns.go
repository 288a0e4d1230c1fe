package platform

// DNS has the host's resolver send some domains to ours. OpenDNS returns one. The
// settings belong to the tunnel's interface, so a crash leaves none behind.
type DNS interface {
	// SetDomains replaces the domains. They are set again whenever the host's resolver restarts.
	SetDomains(domains []string)
	// Close takes the settings back.
	Close()
}
