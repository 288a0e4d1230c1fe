package protocol

import "time"

// CertificatesID is the protocol by which a member asks an admin's node for an intermediate
// certificate. The stream carries one CertificateRequest and one CertificateAnswer, as frames.
const CertificatesID = "/edgevpn/certificates/1"

// MaxCertificateFrame bounds each frame of CertificatesID, in bytes.
const MaxCertificateFrame = 64 << 10

// CertificateRequest names no member and no name: the admin's node knows who is calling, and what it may have.
type CertificateRequest struct {
	// PublicKey is a P-256 key in PKIX form. Without one, the request is only that the network have a root.
	PublicKey []byte `json:",omitempty"`
	Time      time.Time
}

// CertificateAnswer has the intermediate in DER, or why there is none.
type CertificateAnswer struct {
	Intermediate []byte `json:",omitempty"`
	Refusal      string `json:",omitempty"`
}
