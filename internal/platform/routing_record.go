package platform

// RecordStore keeps a RoutingRecord where it survives a crash.
type RecordStore interface {
	Save(RoutingRecord) error
	Remove() error
}

// parameter is a kernel parameter with a value.
type parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// change is a parameter as it was found. With names the one that it changes along with, if any.
type change struct {
	parameter
	With string `json:"with,omitempty"`
}

// RoutingRecord is what a later run needs to know to undo a Plan. Its JSON is a stored format.
type RoutingRecord struct {
	// Kernel tells a crash from a reboot or a new container, after which there is nothing to undo.
	Kernel    string `json:"kernel"`
	Interface string `json:"interface"`
	// Former holds the other interfaces of crashed runs, for as long as their tables may be there.
	Former  []string `json:"former,omitempty"`
	Changes []change `json:"changes"`
	// By the parameter that we turned on, Present holds the interfaces that the
	// host had then, and Apart those among them whose packets it did not forward.
	Present map[string][]string `json:"present"`
	Apart   map[string][]string `json:"apart"`
	// Zoned holds the interfaces that we have bound to firewalld's default zone.
	Zoned []string `json:"zoned,omitempty"`
	// ForwardingZone is the zone of firewalld's in which we have turned forwarding on.
	ForwardingZone string `json:"forwarding_zone,omitempty"`
}
