package blockchain

import "iter"

// Decoder is for a watcher that reads a whole bucket on each signal: it decodes
// only the values that are new since the last pass. The zero value is ready, and
// belongs to one goroutine at a time.
type Decoder[T any] struct{ last map[Data]*T }

// All yields each record with its value, or with nil if that is no T. The value
// is kept for the next pass, and must not be changed.
func (d *Decoder[T]) All(records []Record) iter.Seq2[Record, *T] {
	return func(yield func(Record, *T) bool) {
		last := d.last
		d.last = make(map[Data]*T, len(records))
		for _, r := range records {
			value, known := last[r.Value]
			if !known {
				if value = new(T); r.Value.Unmarshal(value) != nil {
					value = nil
				}
			}
			if d.last[r.Value] = value; !yield(r, value) {
				return
			}
		}
	}
}
