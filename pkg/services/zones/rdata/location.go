package rdata

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
)

// location is all of a LOC record (RFC 1876).
var location = field{what: "part of a location such as 52 22 23.5 N 4 53 E -2m", parse: parseLocation, size: locationSize}

const (
	equator = 1 << 31
	degree  = 60 * 60 * 1000 // in thousandths of a second
	// seaLevel is how far above the base of altitudes that lies, in centimetres.
	seaLevel = 100_000 * 100
)

// decimal reads a number with up to that many places, in units of the last.
func decimal(word string, places int) (n int64, ok bool) {
	whole, fraction, _ := strings.Cut(word, ".")
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > places || !strings.ContainsAny(word, "0123456789") {
		return 0, false
	}
	units, err := strconv.ParseUint(whole+fraction+strings.Repeat("0", places-len(fraction)), 10, 40)
	return int64(units), err == nil
}

// parseAngle reads degrees, any minutes and seconds, and one of two sides.
func parseAngle(r *reader, positive, negative string) ([]byte, bool) {
	var angle int64
	word := r.bare()
	for i, part := range []struct{ unit, below int64 }{{degree, 181}, {degree / 60, 60}, {1, 60_000}} {
		if i > 0 && (strings.EqualFold(word, positive) || strings.EqualFold(word, negative)) {
			break
		}
		n, ok := decimal(word, i/2*3) // only seconds have a fraction
		if !ok || n >= part.below {
			return nil, false
		}
		angle, word = angle+n*part.unit, r.bare()
	}
	if strings.EqualFold(word, negative) {
		angle = -angle
	} else if !strings.EqualFold(word, positive) {
		return nil, false
	}
	return binary.BigEndian.AppendUint32(nil, uint32(equator+angle)), true
}

func centimetres(word string) (int64, bool) {
	return decimal(strings.TrimSuffix(strings.ToLower(word), "m"), 2)
}

func parseLocation(r *reader) ([]byte, bool) {
	latitude, ok := parseAngle(r, "N", "S")
	if !ok {
		return nil, false
	}
	longitude, ok := parseAngle(r, "E", "W")
	if !ok {
		return nil, false
	}
	word, below := strings.CutPrefix(r.bare(), "-")
	altitude, ok := centimetres(strings.TrimPrefix(word, "+"))
	if below {
		altitude = -altitude
	}
	if altitude += seaLevel; !ok || altitude != int64(uint32(altitude)) {
		return nil, false
	}
	// The version, and the size and two precisions as a digit and a power of ten.
	head := []byte{0, 0x12, 0x16, 0x13}
	for i := 1; i < len(head) && r.more(); i++ {
		size, ok := centimetres(r.bare())
		if !ok || size > 9e9 {
			return nil, false
		}
		digits := strconv.FormatInt(size, 10)
		head[i] = (digits[0]-'0')<<4 | byte(len(digits)-1)
	}
	return slices.Concat(head, latitude, longitude, binary.BigEndian.AppendUint32(nil, uint32(altitude))), true
}

func locationSize(data []byte, _ int) int {
	const size = 16
	if len(data) > 0 && data[0] != 0 { // a later version
		return len(data)
	}
	within := func(at int, degrees int64) bool {
		angle := int64(binary.BigEndian.Uint32(data[at:])) - equator
		return max(angle, -angle) <= degrees*degree
	}
	if len(data) < size || !within(4, 90) || !within(8, 180) ||
		slices.ContainsFunc(data[1:4], func(c byte) bool { return c != 0 && (c>>4 == 0 || c>>4 > 9 || c&0xf > 9) }) {
		return -1
	}
	return size
}
