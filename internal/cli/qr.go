package cli

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/png"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/boombuler/barcode/qr"

	"github.com/mudler/edgevpn/pkg/config/token"
)

const (
	qrMargin = 4 // modules, as the standard asks
	qrPixels = 8 // for each module of an image

	qrCapacity = 2953 // bytes, in the largest code
)

// qrCode is a square of modules, with its margin.
type qrCode struct {
	size int
	dark func(x, y int) bool
}

// newQRCode corrects few errors, since a screen has none and a small code fits one.
func newQRCode(text string) (qrCode, error) {
	code, err := qr.Encode(text, qr.L, qr.Unicode)
	if err != nil {
		return qrCode{}, errors.New("the configuration has too many subnets for a QR code: give the device the file instead")
	}
	return qrCode{code.Bounds().Dx() + 2*qrMargin, func(x, y int) bool {
		at := image.Pt(x-qrMargin, y-qrMargin)
		return at.In(code.Bounds()) && color.GrayModel.Convert(code.At(at.X, at.Y)) == color.Gray{}
	}}, nil
}

// shortenForQR leaves addresses out of an invite until it fits a code. They are only hints, and
// each member's stand best first, so the last goes of the member that has the most.
func shortenForQR(network token.Network) token.Network {
	invite := *network.Invite
	network.Invite, invite.Peers = &invite, slices.Clone(invite.Peers)
	for len(network.Base64()) > qrCapacity && len(invite.Peers) > 1 {
		counts, most, drop := map[string]int{}, 0, 0
		for i, address := range invite.Peers {
			_, member, _ := strings.Cut(address, "/p2p/")
			if counts[member]++; counts[member] >= most {
				most, drop = counts[member], i
			}
		}
		invite.Peers = slices.Delete(invite.Peers, drop, drop+1)
	}
	return network
}

// rows spells each row of modules, with 1 for dark and 0 for light.
func (c qrCode) rows() []string {
	rows := make([]string, c.size)
	for y := range rows {
		row := bytes.Repeat([]byte{'0'}, c.size)
		for x := range row {
			if c.dark(x, y) {
				row[x] = '1'
			}
		}
		rows[y] = string(row)
	}
	return rows
}

// printQR draws two rows of modules on each line, in black on white whatever the terminal's own colours are.
func printQR(w io.Writer, text string) error {
	code, err := newQRCode(text)
	if err != nil {
		return err
	}
	blocks := map[[2]bool]string{{false, false}: " ", {true, false}: "▀", {false, true}: "▄", {true, true}: "█"}
	var out strings.Builder
	for y := 0; y < code.size; y += 2 {
		out.WriteString("\n\x1b[30;107m")
		for x := range code.size {
			out.WriteString(blocks[[2]bool{code.dark(x, y), code.dark(x, y+1)}])
		}
		out.WriteString("\x1b[0m")
	}
	_, err = fmt.Fprintln(w, out.String())
	return err
}

// writeQRImage writes a PNG image that only this user can read.
func writeQRImage(path, text string) error {
	code, err := newQRCode(text)
	if err != nil {
		return err
	}
	picture := image.NewPaletted(image.Rect(0, 0, code.size*qrPixels, code.size*qrPixels), color.Palette{color.White, color.Black})
	for i := range picture.Pix {
		if code.dark(i%picture.Stride/qrPixels, i/picture.Stride/qrPixels) {
			picture.Pix[i] = 1
		}
	}
	var encoded bytes.Buffer
	if err := png.Encode(&encoded, picture); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) { // it may be another device's, or readable by others
		return fmt.Errorf("--qr: %s exists: delete it, or name another file", path)
	} else if err != nil {
		return fmt.Errorf("--qr: %w", err)
	}
	_, err = encoded.WriteTo(f)
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
