package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
	"github.com/mudler/edgevpn/pkg/protocol"
	"github.com/mudler/edgevpn/pkg/trust/peerguard"
)

func accept(w http.ResponseWriter, err error) error {
	if err != nil {
		return refused(err)
	}
	return reply(w, types.Accepted{State: "Announcing"})
}

// getBucket answers null for a bucket with no entries.
func (s *Server) getBucket(w http.ResponseWriter, r *http.Request) error {
	var values map[string]blockchain.Data
	if records := s.ledger.Bucket(r.PathValue("bucket")); len(records) > 0 {
		values = make(map[string]blockchain.Data, len(records))
		for _, record := range records {
			values[record.Key] = record.Value
		}
	}
	return reply(w, values)
}

// getKey answers "" for a key with no entry.
func (s *Server) getKey(w http.ResponseWriter, r *http.Request) error {
	value, _ := s.ledger.GetKey(r.PathValue("bucket"), r.PathValue("key"))
	return reply(w, value)
}

var errNotUTF8 = errors.New("the value is not UTF-8 text: put binary data in base64")

// putJSON stores the request's body.
func (s *Server) putJSON(w http.ResponseWriter, r *http.Request) error {
	value, err := decode[json.RawMessage](r)
	if err != nil {
		return err
	}
	if !utf8.Valid(value) {
		return fail(http.StatusBadRequest, errNotUTF8)
	}
	return s.put(w, r, blockchain.Data(value))
}

// putString stores the rest of the path as a JSON string.
func (s *Server) putString(w http.ResponseWriter, r *http.Request) error {
	text := r.PathValue("value")
	if !utf8.ValidString(text) {
		return fail(http.StatusBadRequest, errNotUTF8)
	}
	value, err := blockchain.Marshal(text)
	if err != nil {
		return err
	}
	return s.put(w, r, value)
}

func (s *Server) put(w http.ResponseWriter, r *http.Request, value blockchain.Data) error {
	bucket, key := r.PathValue("bucket"), r.PathValue("key")
	var mistake error
	switch bucket {
	case protocol.TrustKeysBucket:
		var text string
		_ = value.Unmarshal(&text) // what is no string is no key either
		mistake = peerguard.CheckKey(key, text)
	case protocol.TrustZoneBucket:
		mistake = peerguard.CheckListing(key, append(s.ledger.LiveOwners(), s.node.Host().Peerstore().Peers()...))
	}
	if mistake != nil {
		return fail(http.StatusBadRequest, mistake)
	}
	return accept(w, s.ledger.Put(bucket, key, value))
}

// keepValueWhole escapes the value in the path of a putString request. The
// router would otherwise tidy "http://a/../b" into something else.
func keepValueWhole(r *http.Request) {
	rest, ok := strings.CutPrefix(r.URL.EscapedPath(), "/api/ledger/")
	if parts := strings.SplitN(rest, "/", 3); ok && r.Method == http.MethodPut && len(parts) == 3 {
		if value, err := url.PathUnescape(parts[2]); err == nil {
			r.URL.RawPath = "/api/ledger/" + parts[0] + "/" + parts[1] + "/" + types.EscapeSegment(value)
		}
	}
}

func (s *Server) deleteBucket(w http.ResponseWriter, r *http.Request) error {
	return accept(w, s.ledger.DeleteBucket(r.PathValue("bucket")))
}

func onKey(write func(bucket, key string) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return accept(w, write(r.PathValue("bucket"), r.PathValue("key")))
	}
}

// why also takes the key from the query, since browsers drop "." and ".." from a path however they are escaped.
func (s *Server) why(w http.ResponseWriter, r *http.Request) error {
	part := func(name string) string { return cmp.Or(r.PathValue(name), r.URL.Query().Get(name)) }
	if part("bucket") == "" || part("key") == "" {
		return fail(http.StatusBadRequest, errors.New("no key is named: give the parameters bucket and key"))
	}
	return reply(w, s.ledger.Why(part("bucket"), part("key")))
}

func (s *Server) verify(w http.ResponseWriter, _ *http.Request) error {
	verification, err := s.ledger.Verify()
	if err != nil {
		return err
	}
	return reply(w, verification)
}
