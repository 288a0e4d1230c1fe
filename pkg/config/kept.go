package config

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"

	"github.com/mudler/edgevpn/internal/platform"
	"github.com/mudler/edgevpn/pkg/node/state"
)

const (
	// KeptFile is the name of the file, in a node's folder, that holds Kept.
	KeptFile    = "settings.json"
	keptVersion = 1
)

// Kept is what `edgevpn set` and `edgevpn down` have stored for one node.
type Kept struct {
	Down     bool   `json:"down,omitempty"`
	Operator string `json:"operator,omitempty"`
	// Values are by their variables' names.
	Values map[string]KeptValue `json:"values,omitempty"`
}

// KeptValue beats the environment file, until that gives the variable a new value.
type KeptValue struct {
	Value string `json:"value"`
	// InFile is what the file gave when Value was set, if it gave anything.
	InFile *string `json:"in_file,omitempty"`
}

// LoadKept reads what Save has stored. A nil dir holds nothing.
func LoadKept(dir *state.Dir) (Kept, error) {
	kept, _, err := state.Load[Kept](dir, KeptFile, keptVersion)
	if errors.Is(err, state.ErrDamaged) {
		err = fmt.Errorf("%w: restore it, or delete it and repeat what was changed with `edgevpn set`", err)
	}
	return kept, err
}

// IsZero reports whether nothing is kept.
func (k Kept) IsZero() bool { return !k.Down && k.Operator == "" && len(k.Values) == 0 }

// Save stores k in a node's folder, which need not exist yet.
func (k Kept) Save(dir *state.Dir) (err error) {
	if dir == nil {
		return nil
	}
	if _, err := os.Stat(dir.Path(KeptFile)); k.IsZero() && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err = platform.MakePrivateDir(dir.Folder); err == nil {
		err = state.Save(dir, KeptFile, keptVersion, k)
	}
	if err != nil {
		return fmt.Errorf("cannot store the settings (%w): free some space for the state directory, or make its disk writable", err)
	}
	return nil
}

// Without returns k with no value for the variables that drop reports.
func (k Kept) Without(drop func(variable string) bool) Kept {
	values := map[string]KeptValue{}
	for variable, v := range k.Values {
		if !drop(variable) {
			values[variable] = v
		}
	}
	k.Values = values
	return k
}

// unlessChangedIn drops the values for which the file has had the later word.
func (k Kept) unlessChangedIn(file EnvFile) Kept {
	return k.Without(func(variable string) bool {
		now, given := file.Values[variable]
		was := k.Values[variable].InFile
		return given && (was == nil || *was != now)
	})
}

// Over returns the file's variables, with those that k replaces.
func (k Kept) Over(file EnvFile) EnvFile {
	values := map[string]string{}
	maps.Copy(values, file.Values)
	for variable, v := range k.unlessChangedIn(file).Values {
		values[variable] = v.Value
	}
	return EnvFile{Values: values}
}
