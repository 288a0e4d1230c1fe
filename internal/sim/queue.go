package sim

import "time"

type event struct {
	at    time.Duration
	order uint64
	do    func()
}

func (e event) before(other event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// eventQueue is a binary heap, earliest first and then in order of arrival.
// container/heap would allocate for every event.
type eventQueue struct {
	heap   []event
	pushed uint64
}

func (q *eventQueue) due(until time.Duration) bool { return len(q.heap) > 0 && q.heap[0].at <= until }

func (q *eventQueue) push(at time.Duration, do func()) {
	q.pushed++
	q.heap = append(q.heap, event{})
	q.raise(len(q.heap)-1, event{at, q.pushed, do})
}

// raise fills the hole at i with e, or with the parents that come after e.
func (q *eventQueue) raise(i int, e event) {
	for ; i > 0 && e.before(q.heap[(i-1)/2]); i = (i - 1) / 2 {
		q.heap[i] = q.heap[(i-1)/2]
	}
	q.heap[i] = e
}

// pop moves the hole that the first event leaves down to a leaf, and fills it with the last.
func (q *eventQueue) pop() event {
	first, end, hole := q.heap[0], len(q.heap)-1, 0
	for child := 1; child < end; child = 2*hole + 1 {
		if child+1 < end && q.heap[child+1].before(q.heap[child]) {
			child++
		}
		q.heap[hole], hole = q.heap[child], child
	}
	q.raise(hole, q.heap[end])
	q.heap[end] = event{}
	q.heap = q.heap[:end]
	return first
}
