package gossip

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	// smallFrame is the most that a peer may send before it names a topic of
	// ours, and the most that is read without waiting for shared memory.
	smallFrame = 64 << 10
	// maxControl bounds all that a frame holds besides the data of messages,
	// which takes far more memory decoded than on the wire.
	maxControl = 256 << 10

	signaturePrefix = "libp2p-pubsub:"
)

// ErrTooLarge means that a frame is over the network's limit.
var ErrTooLarge = errors.New("the message is too large")

// readSize waits for the start of the next frame.
func readSize(r *bufio.Reader, limit int) (int64, error) {
	size, err := binary.ReadUvarint(r)
	if err == nil && size > uint64(limit) {
		err = ErrTooLarge
	}
	return int64(size), err
}

// reserve waits until there is memory for a frame.
func (l *Leaf) reserve(ctx context.Context, size int64) (release func(), err error) {
	if size <= smallFrame {
		return func() {}, nil
	}
	return func() { l.memory.Release(size) }, l.memory.Acquire(ctx, size)
}

// readFrame reads a frame's body. Memory follows the bytes that arrive.
func readFrame(r io.Reader, size int64) (*pb.RPC, error) {
	body, err := io.ReadAll(io.LimitReader(r, size))
	if err != nil {
		return nil, err
	} else if int64(len(body)) < size {
		return nil, io.ErrUnexpectedEOF
	}
	if err := pb.ValidateRawRPCControlMessageSize(body, maxControl); err != nil {
		return nil, err
	}
	rpc := new(pb.RPC)
	return rpc, proto.Unmarshal(body, rpc)
}

func encodeFrame(rpc *pb.RPC) []byte {
	body, _ := proto.Marshal(rpc) // no field is required or checked
	return protowire.AppendBytes(nil, body)
}

// sign returns the frame that publishes data.
func (l *Leaf) sign(topic string, data []byte) (frame []byte, err error) {
	m := &pb.Message{
		From: []byte(l.config.Host.ID()), Data: data, Topic: &topic,
		Seqno: binary.BigEndian.AppendUint64(nil, l.sequence.Add(1)),
	}
	if m.Signature, err = l.key.Sign(signedBytes(m)); err != nil {
		return nil, err
	}
	if frame = encodeFrame(&pb.RPC{Publish: []*pb.Message{m}}); len(frame) > l.config.MaxSize {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", ErrTooLarge, len(frame), l.config.MaxSize)
	}
	return frame, nil
}

// authorOf returns who signed m, whose ID must hold its key, as an Ed25519 one does.
func authorOf(m *pb.Message) (peer.ID, bool) {
	author, err := peer.IDFromBytes(m.GetFrom())
	if err != nil {
		return "", false
	}
	key, err := author.ExtractPublicKey()
	if err != nil {
		return "", false
	}
	valid, err := key.Verify(signedBytes(m), m.GetSignature())
	return author, valid && err == nil
}

func signedBytes(m *pb.Message) []byte {
	unsigned := &pb.Message{From: m.From, Data: m.Data, Seqno: m.Seqno, Topic: m.Topic}
	signed, _ := proto.MarshalOptions{}.MarshalAppend([]byte(signaturePrefix), unsigned) // as in encodeFrame
	return signed
}
