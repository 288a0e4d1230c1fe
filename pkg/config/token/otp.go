package token

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"time"
)

const defaultPasswordLength = 6

// Password returns the one-time password for a time. Interval must be positive.
func (o OTP) Password(at time.Time) string {
	mac := hmac.New(sha256.New, []byte(o.Key))
	mac.Write(binary.BigEndian.AppendUint64(nil, uint64(at.Unix()/int64(o.Interval))))
	password := base64.StdEncoding.EncodeToString(mac.Sum(nil))
	if o.Length <= 0 {
		return password[:defaultPasswordLength]
	}
	return password[:min(o.Length, len(password))]
}
