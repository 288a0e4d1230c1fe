package protocol

// Refusal is a failure with a reason that can travel to the other end of a stream.
type Refusal struct {
	Code   RefusalCode
	Reason string // one line of plain text
}

func (r *Refusal) Error() string { return r.Reason }
