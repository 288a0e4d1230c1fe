package replica

// Fitting returns how many of the writes, from the first, leave spare of our own limit unused. It changes nothing.
func (r *Replica) Fitting(spare Size, writes []Write) int {
	before, limit := r.quota.of(r.self).used, r.quota.limits.Owner.plus(spare, -1)
	used := before
	for i, w := range writes {
		used = used.plus(Size{1, len(w.Name.Bucket) + len(w.Name.Key) + len(w.Value)}, +1)
		if own := r.Slot(w.Name).Of(r.self); own != nil {
			used = used.plus(Size{1, own.Size()}, -1)
		}
		if used.outgrows(before, limit) {
			return i
		}
	}
	return len(writes)
}
