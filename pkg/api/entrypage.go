package api

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/mudler/edgevpn/api/types"
	"github.com/mudler/edgevpn/pkg/blockchain"
)

// entriesPerPage is also in the dashboard's pages.js.
const entriesPerPage = 100

// pageEntries answers with the last page if a later one is asked for, as happens when entries are deleted.
func (s *Server) pageEntries(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	number, err := strconv.Atoi(cmp.Or(query.Get("page"), "1"))
	if err != nil || number < 1 {
		return fail(http.StatusBadRequest, errors.New("the page is not valid: give a number from 1"))
	}
	matches, buckets := s.findEntries(query.Get("bucket"), query.Get("contains"))
	switch query.Get("order") {
	case "", "key":
	case "newest":
		slices.SortStableFunc(matches, func(a, b blockchain.Record) int {
			return cmp.Or(b.UpdatedAt.Compare(a.UpdatedAt), cmp.Compare(b.Version, a.Version))
		})
	default:
		return fail(http.StatusBadRequest, errors.New("the order is not valid: give key or newest"))
	}
	lastPage := max(len(matches)-1, 0)/entriesPerPage + 1
	page := types.EntryPage{Entries: []types.Entry{}, Page: min(number, lastPage), Total: len(matches), Buckets: orEmpty(buckets)}
	for _, record := range matches[(page.Page-1)*entriesPerPage : min(page.Page*entriesPerPage, len(matches))] {
		page.Entries = append(page.Entries, s.entry(record))
	}
	return reply(w, page)
}

// findEntries returns the entries of one bucket, or of all, whose keys contain a text, and how many each bucket has.
func (s *Server) findEntries(bucket, text string) (matches []blockchain.Record, counts []types.BucketCount) {
	names, text := s.ledger.Buckets(), strings.ToLower(text)
	if i, listed := slices.BinarySearch(names, bucket); !listed && bucket != "" {
		names = slices.Insert(names, i, bucket)
	}
	for _, name := range names {
		records := slices.DeleteFunc(s.ledger.Bucket(name), func(r blockchain.Record) bool { return !strings.Contains(strings.ToLower(r.Key), text) })
		counts = append(counts, types.BucketCount{Name: name, Matches: len(records)})
		if bucket == "" || bucket == name {
			matches = append(matches, records...)
		}
	}
	return matches, counts
}
