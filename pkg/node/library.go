package node

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/mudler/edgevpn/internal/compat035"
	"github.com/mudler/edgevpn/pkg/config/token"
	"github.com/mudler/edgevpn/pkg/discovery"
)

// The names in this file are those of EdgeVPN 0.35's library.

const libraryInterval = 9000

// New is Open with the plug-in for EdgeVPN 0.35's wire, which WithWire can
// replace or remove. A program written for that release calls New, and must keep
// talking to its peers unchanged. That is why this file, alone in the package,
// names the plug-in.
func New(options ...Option) (*Node, error) {
	return Open(append([]Option{WithWire(compat035.New(compat035.Settings{}))}, options...)...)
}

// WithLedgerInterval attaches that plug-in, and has it send 0.35 peers an unchanged
// ledger this often, but at most once a second.
func WithLedgerInterval(interval time.Duration) Option {
	return WithWire(compat035.New(compat035.Settings{Broadcast: max(interval, time.Second)}))
}

// YAMLConnectionConfig is the content of a token.
type YAMLConnectionConfig = token.Network

// OTP is a token's two one-time passwords.
type OTP = token.OTPs

// OTPConfig describes one of them.
type OTPConfig = token.OTP

// GenerateNewConnectionData makes a new network. The optional numbers are the
// seconds that a one-time password lasts, the message size, and the length of
// the passwords. Keys always have 256 bits.
func GenerateNewConnectionData(numbers ...int) *YAMLConnectionConfig {
	var given [3]int
	copy(given[:], numbers)
	network := token.Generate(cmp.Or(given[0], libraryInterval))
	network.MaxMessageSize = cmp.Or(given[1], network.MaxMessageSize)
	network.OTP.DHT.Length = cmp.Or(given[2], network.OTP.DHT.Length)
	network.OTP.Crypto.Length = network.OTP.DHT.Length
	return &network
}

// FromBase64 gives the token, and turns the two ways of discovery on or off.
// Their settings may be nil. An empty token is ignored.
func FromBase64(mdnsOn, dhtOn bool, text string, dht *discovery.DHT, mdns *discovery.MDNS) Option {
	return func(c *Config) (err error) {
		if text == "" {
			return nil
		}
		if c.Network, err = token.Parse([]byte(text)); err != nil {
			return fmt.Errorf("the token is %w", err)
		}
		c.DHT, c.MDNS = nil, nil
		if dhtOn {
			c.DHT = cmp.Or(dht, discovery.NewDHT())
		}
		if mdnsOn {
			c.MDNS = cmp.Or(mdns, &discovery.MDNS{})
		}
		return nil
	}
}

// FromYaml is FromBase64 with the path of a config file.
func FromYaml(mdnsOn, dhtOn bool, path string, dht *discovery.DHT, mdns *discovery.MDNS) Option {
	return func(c *Config) error {
		if path == "" {
			return nil
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("cannot read the config file: %w", err)
		}
		return FromBase64(mdnsOn, dhtOn, string(text)+"\n", dht, mdns)(c)
	}
}

// MaxMessageSize replaces the token's limit on a message to an EdgeVPN 0.35 peer.
func MaxMessageSize(bytes int) Option {
	return set(func(c *Config) { c.Network.MaxMessageSize = bytes })
}

// ListenAddresses is WithListen for addresses in text.
func ListenAddresses(texts ...string) Option {
	return func(c *Config) error {
		for _, text := range texts {
			addr, err := ma.NewMultiaddr(text)
			if err != nil {
				return fmt.Errorf("listen address: %w", err)
			}
			if err := WithListen(addr)(c); err != nil {
				return err
			}
		}
		return nil
	}
}

// StandardLogger is the part of go-log's StandardLogger that a node uses.
type StandardLogger interface {
	Debug(args ...any)
	Info(args ...any)
	Warn(args ...any)
	Error(args ...any)
}

// Logger is WithLogger for a go-log logger.
func Logger(log StandardLogger) Option { return WithLogger(AdaptLogger(log)) }

// AdaptLogger returns a zap logger that passes each line on to log.
func AdaptLogger(log StandardLogger) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", EncodeDuration: zapcore.StringDurationEncoder})
	var cores []zapcore.Core
	for level, print := range map[zapcore.Level]printer{
		zap.DebugLevel: log.Debug, zap.InfoLevel: log.Info, zap.WarnLevel: log.Warn, zap.ErrorLevel: log.Error,
	} {
		only := zap.LevelEnablerFunc(func(l zapcore.Level) bool { return min(l, zap.ErrorLevel) == level })
		cores = append(cores, zapcore.NewCore(encoder, zapcore.AddSync(print), only))
	}
	return zap.New(zapcore.NewTee(cores...))
}

type printer func(args ...any)

func (p printer) Write(line []byte) (int, error) {
	p(strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
