package tun

import (
	"bytes"
	"slices"
	"testing"
)

func FuzzEthernetHeadersComeOffAsTheyWentOn(f *testing.F) {
	f.Add([]byte{1, 1, 40, 0, 80, 5, 20, 0, 16, 0, 0x45, 0})
	f.Add(append(make([]byte, virtioSize), 0x60))
	f.Add(make([]byte, virtioSize+ethernetSize))
	own := hardwareAddr("edgevpn0")
	f.Fuzz(func(t *testing.T, frame []byte) {
		withoutEthernet(slices.Clone(frame), true)
		withoutEthernet(slices.Clone(frame), false)
		if len(frame) <= virtioSize || slices.Contains([]byte{frame[2], frame[3], frame[6], frame[7]}, 0xff) { // no offset is so large
			return
		}
		header, data := slices.Clone(frame[:virtioSize]), frame[virtioSize:]
		shiftOffsets(header, ethernetSize)
		if got := withoutEthernet(append(appendEthernet(header, own, data), data...), false); !bytes.Equal(got, frame) {
			t.Errorf("% x came back as % x", frame, got)
		}
		if got := withoutEthernet(append(appendEthernet(nil, own, data), data...), true); !bytes.Equal(got, data) {
			t.Errorf("without offloads, % x came back as % x", data, got)
		}
	})
}
