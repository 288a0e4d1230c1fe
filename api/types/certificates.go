package types

import "time"

// Certificates describes the network's certificate authority, and one node's certificates. It holds no secret.
type Certificates struct {
	// Domain is the network's alone. An open network has none.
	Domain string `json:"domain,omitempty"`
	Root   *Root  `json:"root,omitempty"`
	// Names are those for which the node can make certificates, until Expires.
	Names   []string  `json:"names"`
	Expires time.Time `json:"expires,omitzero"`
	// Problem says why it has none, or cannot renew them.
	Problem string     `json:"problem,omitempty"`
	ACME    []ACMEName `json:"acme"`
}

// Root is the certificate of the authority in force.
type Root struct {
	PEM string `json:"pem"`
	// StrictPEM is its form for programs that use OpenSSL.
	StrictPEM   string    `json:"strict_pem"`
	Fingerprint string    `json:"fingerprint"` // SHA-256, of PEM's certificate
	Maker       PeerID    `json:"maker"`       // the admin that signed it into the roster
	Made        time.Time `json:"made"`
}

// ACMEName is a name in a real domain, for which a node keeps a certificate.
type ACMEName struct {
	Name      string    `json:"name"`
	Directory string    `json:"directory"`
	Expires   time.Time `json:"expires,omitzero"`
	// Ordering says that an order is due or under way. Problem is why the last one failed.
	Ordering bool   `json:"ordering"`
	Problem  string `json:"problem,omitempty"`
}

// NewACMEName asks for a certificate from the authority whose ACME directory is at a URL.
type NewACMEName struct {
	Name      string `json:"name"`
	Directory string `json:"directory"`
	Email     string `json:"email,omitempty"`
	// AgreedTerms is the URL of the terms to which the user has agreed.
	AgreedTerms string `json:"agreed_terms,omitempty"`
}

// ACMEAnswer has the name that was added, or else the URL of the terms to which the user must agree first.
type ACMEAnswer struct {
	Name  string `json:"name,omitempty"`
	Terms string `json:"terms,omitempty"`
}
