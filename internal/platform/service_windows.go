package platform

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/windows"
	"golang.org/x/sys/windows/svc"
	"golang.org/x/sys/windows/svc/mgr"
)

// windowsService is the serviceCalls of the service with that name.
type windowsService string

func hostService(instance string) (Service, error) {
	name := strings.TrimSuffix(mainName+"-"+instance, "-")
	return folderService{
		calls: windowsService(name), folder: folderOf(SystemStateDir, instance), libraries: []string{"wintun.dll"},
		program: filepath.Join(inKnownFolder(windows.FOLDERID_ProgramFiles, `C:\Program Files`), "edgevpn.exe"),
	}.service(name, instance), nil
}

// withService opens a service for just that access, since some of the system's own refuse more.
func withService(name string, access uint32, use func(*mgr.Service) error) error {
	manager, err := mgr.Connect()
	if err != nil {
		return err
	}
	defer func() { _ = manager.Disconnect() }()
	handle, err := windows.OpenService(manager.Handle, windows.StringToUTF16Ptr(name), access)
	if err != nil {
		return err
	}
	service := &mgr.Service{Name: name, Handle: handle}
	return errors.Join(use(service), service.Close())
}

func (name windowsService) with(use func(*mgr.Service) error) error {
	return withService(string(name), windows.SERVICE_ALL_ACCESS, use)
}

func (name windowsService) register(_ context.Context, command []string, _ string) error {
	config := mgr.Config{
		ServiceType: windows.SERVICE_WIN32_OWN_PROCESS, StartType: mgr.StartAutomatic, ErrorControl: mgr.ErrorNormal,
		DisplayName: "EdgeVPN" + strings.TrimPrefix(string(name), mainName), Description: "A full-mesh VPN from one shared token",
		BinaryPathName: windows.ComposeCommandLine(command), Dependencies: []string{"Nsi", "TcpIp"},
	}
	manager, err := mgr.Connect()
	if err != nil {
		return err
	}
	defer func() { _ = manager.Disconnect() }()
	if created, err := manager.CreateService(string(name), command[0], config, command[1:]...); err == nil {
		_ = created.Close()
	} else if errors.Is(err, windows.ERROR_SERVICE_MARKED_FOR_DELETE) {
		return errors.New("the service that was uninstalled is still open in another program: close the Services window, and try again")
	} else if !errors.Is(err, windows.ERROR_SERVICE_EXISTS) {
		return err
	}
	return name.with(func(s *mgr.Service) error {
		// The last action is repeated for every further failure.
		restart := []mgr.RecoveryAction{{Type: mgr.ServiceRestart, Delay: 2 * time.Second}}
		return errors.Join(s.UpdateConfig(config), s.SetRecoveryActions(restart, 60), s.SetRecoveryActionsOnNonCrashFailures(true))
	})
}

func (name windowsService) unregister(context.Context) error {
	if err := name.with((*mgr.Service).Delete); !isDeleted(err) {
		return err
	}
	return nil
}

// isDeleted also holds for a service that lingers because some program has it open.
func isDeleted(err error) bool {
	return errors.Is(err, windows.ERROR_SERVICE_DOES_NOT_EXIST) || errors.Is(err, windows.ERROR_SERVICE_MARKED_FOR_DELETE)
}

func (name windowsService) registered() bool {
	return name.with(func(*mgr.Service) error { return nil }) == nil
}

func (name windowsService) start(context.Context) error {
	err := name.with(func(s *mgr.Service) error { return s.Start() })
	if errors.Is(err, windows.ERROR_SERVICE_ALREADY_RUNNING) { // it has been restarted after a failure
		return nil
	}
	return err
}

func (name windowsService) stop(context.Context) error {
	return name.with(func(s *mgr.Service) error {
		_, err := s.Control(svc.Stop)
		return err
	})
}

func (name windowsService) stopped(context.Context) bool {
	var status svc.Status
	err := name.with(func(s *mgr.Service) (err error) {
		status, err = s.Query()
		return err
	})
	return status.State == svc.Stopped || isDeleted(err)
}

// RunMain returns the exit status of main, which it runs as a service if Windows has started one.
func RunMain(ctx context.Context, main func(context.Context) int) int {
	if isService, err := svc.IsWindowsService(); err != nil || !isService {
		return main(ctx)
	}
	// The name counts only where a process holds several services.
	if svc.Run(mainName, serviceHandler{ctx, main}) != nil {
		return 1
	}
	return 0
}

type serviceHandler struct {
	ctx  context.Context
	main func(context.Context) int
}

// Execute implements svc.Handler. Its first argument is the service's name.
func (h serviceHandler) Execute(args []string, requests <-chan svc.ChangeRequest, status chan<- svc.Status) (ownCode bool, code uint32) {
	// Only the service manager stops it: Go turns the notice that a user logs off into SIGTERM.
	ctx, stop := context.WithCancel(context.WithoutCancel(h.ctx))
	defer stop()
	ended := make(chan int, 1)
	go func() { ended <- h.run(ctx, args[0]) }()
	// Windows starts no other service while one is still starting, so this does not wait for the daemon.
	status <- svc.Status{State: svc.Running, Accepts: svc.AcceptStop | svc.AcceptShutdown}
	for {
		select {
		case exit := <-ended:
			return true, uint32(exit)
		case request := <-requests:
			if request.Cmd == svc.Stop || request.Cmd == svc.Shutdown {
				status <- svc.Status{State: svc.StopPending, WaitHint: uint32(serviceTimeout.Milliseconds())}
				stop()
				<-ended
				return false, 0 // a failure would have it started again
			}
			status <- request.CurrentStatus
		}
	}
}

// run gives the daemon what a unit of systemd's does: a log, and the default name of its interface.
func (h serviceHandler) run(ctx context.Context, name string) int {
	instance, ours := strings.CutPrefix(name+"-", mainName+"-")
	if instance = strings.TrimSuffix(instance, "-"); !ours || checkInstance(instance) != nil {
		return h.main(ctx)
	}
	folder := folderOf(SystemStateDir, instance)
	if MakePrivateDir(string(folder)) != nil {
		return 1
	}
	if log, err := os.OpenFile(folder.file("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err == nil {
		os.Stderr = log                                                              // a service has none
		_ = windows.SetStdHandle(windows.STD_ERROR_HANDLE, windows.Handle(log.Fd())) // for the runtime's last words
		// The service counts as stopped before its process has ended, and an open file cannot be purged.
		defer func() { _, _ = windows.SetStdHandle(windows.STD_ERROR_HANDLE, 0), log.Close() }()
	}
	_ = os.Setenv("IFACE", interfaceOf(instance)) // the settings' file overrules it
	return folder.run(ctx, h.main)
}
