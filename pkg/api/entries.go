package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
)

func (s *Server) entryRoutes() []route {
	return []route{
		{pattern: "GET /api/entries", handle: s.listEntries},
		{pattern: "GET /api/entries/page", handle: s.pageEntries},
		{pattern: "GET /api/buckets", handle: answer(func() []string { return orEmpty(s.ledger.Buckets()) })},
		{pattern: "GET /api/refusals", handle: answer(func() []blockchain.Refusal { return orEmpty(s.ledger.Refusals()) })},
		{pattern: "GET /api/changes", handle: s.streamChanges},
	}
}

func (s *Server) entry(record blockchain.Record) types.Entry {
	return types.Entry{Record: record.API(), Live: s.ledger.IsOwnerLive(record.Owner)}
}

func (s *Server) listEntries(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	buckets, contains := query["bucket"], strings.ToLower(query.Get("contains"))
	if len(buckets) == 0 {
		buckets = s.ledger.Buckets()
	}
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(math.MaxInt)))
	if err != nil || limit < 0 {
		return fail(http.StatusBadRequest, errors.New("the limit is not valid: give a number of entries"))
	}
	entries := []types.Entry{}
	for _, bucket := range buckets {
		for _, record := range s.ledger.Bucket(bucket) {
			if len(entries) < limit && strings.Contains(strings.ToLower(record.Key), contains) {
				entries = append(entries, s.entry(record))
			}
		}
	}
	return reply(w, entries)
}

// streamChanges sends a line of JSON for each change after its header. It ends
// rather than skip one, so a client that is too slow knows what it has missed.
func (s *Server) streamChanges(w http.ResponseWriter, r *http.Request) error {
	changes, stop := s.ledger.Subscribe(r.URL.Query()["bucket"]...)
	defer stop()
	w.Header().Set("Content-Type", "application/x-ndjson")
	response, lines := http.NewResponseController(w), json.NewEncoder(w)
	for len(changes) > 0 || response.Flush() == nil {
		select {
		case record, open := <-changes:
			_ = response.SetWriteDeadline(time.Now().Add(idleTimeout))
			if !open || lines.Encode(s.entry(record)) != nil {
				return nil
			}
		case <-r.Context().Done():
			return nil
		}
	}
	return nil
}
