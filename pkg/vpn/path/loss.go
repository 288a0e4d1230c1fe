package path

import "math/bits"

const (
	// lossWindow is how many of a way's latest probes are remembered.
	lossWindow = 64
	// A way is lossy once that holds so many separate losses, which takes about a tenth
	// of the probes. An outage is one loss, and counts for no more than longestGap probes.
	lossyGaps, longestGap = 6, 16
	// It is lossy until so many probes in a row have been answered.
	healingProbes = 40
	// enoughProbes tell a way that loses little from one that is lossy.
	enoughProbes = 30
	// A way's usual loss is an average over about usualProbes. It goes no higher than worstUsual, so that a bad spell is soon made up for.
	usualProbes, worstUsual = 128, 0.1
)

// lossMeter follows which of a way's unpadded probes were answered. One counts as lost only
// once a later one has been answered, so a way that is slow, or dead, is not lossy.
type lossMeter struct {
	sent, answered uint32 // the numbers of the latest probes
	missing        uint64 // a bit for each probe, the latest that was answered lowest
	count          int    // of the bits that mean something
	lossy          bool
	usual          float64 // the share lost, which outlasts a restart
	averaged       int     // the probes in usual
}

// next returns the number of a probe that is about to be sent. It is never 0.
func (m *lossMeter) next() uint32 {
	m.sent++
	return m.sent
}

// passed takes the reply to a probe, and reports whether it shows a loss.
func (m *lossMeter) passed(number uint32) (lost bool) {
	if number <= m.answered {
		m.missing &^= 1 << (m.answered - number)
		return false
	}
	gap := int(min(number-m.answered-1, longestGap))
	if m.count == 0 { // the way may not have been open yet
		gap = 0
	}
	m.answered, m.count = number, min(m.count+gap+1, lossWindow)
	m.averaged = min(m.averaged+gap+1, usualProbes)
	m.usual = min(m.usual+(float64(gap)-m.usual*float64(gap+1))/float64(m.averaged), worstUsual)
	m.missing = (m.missing<<gap | (1<<gap - 1)) << 1
	if min(bits.TrailingZeros64(m.missing), m.count) >= healingProbes {
		m.lossy = false
	} else if gap > 0 && bits.OnesCount64(m.missing&^(m.missing>>1)) >= lossyGaps {
		m.lossy = true
	}
	return gap > 0
}

// restart forgets the latest probes, but not the verdict.
func (m *lossMeter) restart() { m.missing, m.count = 0, 0 }

func (m *lossMeter) share() float64 {
	return float64(bits.OnesCount64(m.missing)) / float64(max(m.count, 1))
}
