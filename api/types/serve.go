package types

// Site is a local web service that the node offers to members over HTTPS.
type Site struct {
	// Name is a label, a whole name that has a public certificate, or "" for the site under the node's own name.
	Name string `json:"name"`
	// Target is the HOST:PORT of the service, which speaks plain HTTP.
	Target string `json:"target"`
	// Port is where members connect. In a request, 0 leaves the choice to the node.
	Port uint16 `json:"port"`
}

// SiteStatus is a Site and how it fares.
type SiteStatus struct {
	Site
	// URL is "" while the node cannot have the site's name.
	URL string `json:"url"`
	// Problem says why members get no answer from the service, or is "".
	Problem string `json:"problem,omitempty"`
	// Notes tell whoever has just added the site what may come as a surprise.
	Notes []string `json:"notes,omitempty"`
}

// ForwardKind says which end of a forwarded port a node is.
type ForwardKind string

// The two ends of a forwarded port.
const (
	ForwardOffer   ForwardKind = "offer"   // as `edgevpn service-add`
	ForwardConnect ForwardKind = "connect" // as `edgevpn service-connect`
)

// Forward is one end of a forwarded port that the daemon keeps.
type Forward struct {
	Kind ForwardKind `json:"kind"`
	// Name is the service's.
	Name string `json:"name"`
	// Address is the HOST:PORT that an offer dials, or that a connect listens on.
	Address string `json:"address"`
	UDP     bool   `json:"udp"`
}

// ForwardStatus is a Forward and how it fares.
type ForwardStatus struct {
	Forward
	// Problem says why it passes no clients on, or is "".
	Problem string `json:"problem,omitempty"`
}
