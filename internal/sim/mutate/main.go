// Command mutate shows that the simulation's checks can fail. It breaks each of
// the ledger's rules in turn, and requires some schedule to notice.
//
// The product has no switches for that. They are put into copies of its source,
// which go test -overlay compiles once; a variable of the environment then picks the rule.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

var (
	seeds = flag.Int("seeds", 5000, "how many schedules may pass before a rule counts as unchecked")
	only  = flag.String("only", "", "break only the rules whose name contains this")

	failedSeed = regexp.MustCompile(`seed (\d+): (at .*)`)
	records    = regexp.MustCompile(`(\[[^]]*\])+`)
)

func main() {
	flag.Parse()
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	overlay, err := writeOverlay(".", dir)
	if err != nil {
		return err
	}
	sim := filepath.Join(dir, "sim.test")
	if out, err := exec.CommandContext(ctx, "go", "test", "-vet=off", "-c", "-overlay", overlay, "-o", sim, "./internal/sim").CombinedOutput(); err != nil {
		return fmt.Errorf("cannot compile the simulation: %w\n%s", err, out)
	}

	var tried, caught int
	for _, m := range mutations {
		if !strings.Contains(m.rule, *only) {
			continue
		}
		tried++
		if report, err := catch(ctx, sim, m); err != nil {
			fmt.Printf("MISSED  %s: %v\n", m.rule, err)
		} else {
			caught++
			fmt.Printf("caught  %s: %s\n", m.rule, report)
		}
	}
	if fmt.Printf("%d of %d broken rules were caught\n", caught, tried); caught < tried || tried == 0 {
		return errors.New("the simulation does not check every rule")
	}
	return nil
}

// catch looks for a schedule that fails with a rule broken, and passes with it whole.
func catch(ctx context.Context, sim string, m mutation) (string, error) {
	play := func(rule string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(ctx, sim, append(args, "-test.run", "^TestSchedules$", "-first")...)
		cmd.Env = append(os.Environ(), variable+"="+rule)
		return cmd.CombinedOutput()
	}
	out, err := play(m.rule, "-seeds", strconv.Itoa(*seeds))
	if err == nil {
		return "", fmt.Errorf("%d schedules pass without it", *seeds)
	}
	found := failedSeed.FindStringSubmatch(string(out))
	if found == nil {
		return "", fmt.Errorf("the simulation ended with no verdict: %w\n%s", err, out)
	}
	if out, err := play("", "-from", found[1], "-seeds", "1"); err != nil {
		return "", fmt.Errorf("seed %s fails with the rule too:\n%s", found[1], out)
	}
	return fmt.Sprintf("seed %s, %s", found[1], records.ReplaceAllString(found[2], "...")), nil
}
