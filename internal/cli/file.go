package cli

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"
	"go.uber.org/zap"

	"github.com/mudler/edgevpn/pkg/services"
	"github.com/mudler/edgevpn/pkg/services/files"
)

func fileSendCommand() *cli.Command {
	return &cli.Command{
		Name: "file-send", Aliases: []string{"fs"}, ArgsUsage: "NAME PATH",
		Usage:     "offer a file to the other members, until stopped",
		UsageText: "edgevpn file-send --token-file token backup ./backup.tar",
		Flags:     entryFlags(&cli.StringFlag{Name: "path", Usage: "the file's `PATH`, in place of the second argument"}),
		Action:    sendFile,
	}
}

func fileReceiveCommand() *cli.Command {
	return &cli.Command{
		Name: "file-receive", Aliases: []string{"fr"}, ArgsUsage: "NAME PATH",
		Usage:     "fetch and verify a member's file, resuming if it was begun before",
		UsageText: "edgevpn file-receive --token-file token backup ./backup.tar",
		Flags: entryFlags(
			&cli.StringFlag{Name: "path", Usage: "the `PATH` of the file to write, or of its directory, in place of the second argument"},
			&cli.DurationFlag{Name: "wait", Value: files.DefaultWait, Usage: "give up when the sender has been away for this `DURATION`"},
		),
		Action: receiveFile,
	}
}

func sendFile(c *cli.Context) error {
	name, path, err := entryOperands(c, "path")
	if err != nil {
		return err
	}
	if err := files.CheckSource(path); err != nil {
		return err
	}
	return withOffer(c, services.File, func(ctx context.Context, d *daemon) error {
		return files.Send(ctx, d.mesh, name, path, d.log)
	})
}

func receiveFile(c *cli.Context) error {
	name, path, err := entryOperands(c, "path")
	if err != nil {
		return err
	}
	if _, err := files.Target(name, path); err != nil {
		return err
	}
	request := files.Request{Name: name, Path: path, Wait: c.Duration("wait")}
	if request.Wait < 0 {
		return fmt.Errorf("--wait %v is not valid: give a time such as 10m, or 0s to try once", request.Wait)
	}
	return withDaemon(c, func(ctx context.Context, d *daemon) error {
		bar, log := newProgressBar(c.App.ErrWriter), d.log
		if bar != nil {
			request.Progress = bar.update
			log = log.WithOptions(bar.makeRoom())
		}
		got, err := files.Receive(ctx, d.mesh, request, log)
		bar.finish()
		if err != nil {
			return err
		}
		log.Info("received the file", zap.String("path", got.Path), zap.Int64("bytes", got.Size),
			zap.Int64("resumed_bytes", got.Resumed), zap.String("sha256", got.SHA256))
		return nil
	})
}
