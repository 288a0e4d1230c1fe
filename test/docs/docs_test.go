// Package docs_test holds the documentation to the tree that it describes.
package docs_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var tree = os.DirFS("../..")

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := fs.ReadFile(tree, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// files returns the project's files that have the suffix.
func files(t *testing.T, suffix string) (names []string) {
	t.Helper()
	err := fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && (name[0] == '.' || name == "bin" || name == "dist") {
			return fs.SkipDir
		} else if strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
		return err
	})
	if err != nil || len(names) == 0 {
		t.Fatalf("no %s files: %v", suffix, err)
	}
	return names
}

var (
	fenced      = regexp.MustCompile("(?ms)^```.*?^```")
	link        = regexp.MustCompile(`\]\(([^)#\s]*)#?([^)\s]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func prose(t *testing.T, page string) string {
	t.Helper()
	return fenced.ReplaceAllString(read(t, page), "")
}

func TestLinksResolve(t *testing.T) {
	for _, page := range files(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(prose(t, page), -1) {
			target, anchor := path.Join(path.Dir(page), m[1]), m[2]
			if strings.Contains(m[1], "://") {
				continue
			} else if m[1] == "" {
				target = page
			}
			isAnchor := func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			}
			if _, err := fs.Stat(tree, target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, m[1])
			} else if anchor != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(prose(t, target), -1), isAnchor) {
				t.Errorf("%s links to %s#%s, which is no heading", page, m[1], anchor)
			}
		}
	}
}

func TestTheContentsListEveryPage(t *testing.T) {
	contents := read(t, "docs/README.md")
	for _, page := range files(t, ".md") {
		if name, ok := strings.CutPrefix(page, "docs/"); ok && name != "README.md" && !strings.Contains(contents, "("+name+")") {
			t.Errorf("docs/README.md does not list %s", name)
		}
	}
}

func TestPagesAndPackagesThatAreNamedExist(t *testing.T) {
	for suffix, named := range map[string]*regexp.Regexp{
		".go": regexp.MustCompile(`\b(docs/[\w/-]+\.md)`),
		".md": regexp.MustCompile("`((?:api|cmd|examples|internal|pkg|test)/[a-z0-9/]+)`"),
	} {
		for _, file := range slices.DeleteFunc(files(t, suffix), func(name string) bool { return name == "CHANGELOG.md" }) {
			for _, m := range named.FindAllStringSubmatch(read(t, file), -1) {
				if _, err := fs.Stat(tree, path.Clean(m[1])); err != nil {
					t.Errorf("%s names %s, which does not exist", file, m[1])
				}
			}
		}
	}
}

func TestTheSecurityTableNamesRealTests(t *testing.T) {
	declared := map[string]bool{}
	function := regexp.MustCompile(`(?m)^func (Test\w+)\(`)
	for _, file := range files(t, "_test.go") {
		for _, m := range function.FindAllStringSubmatch(read(t, file), -1) {
			declared[path.Dir(file)+" "+m[1]] = true
		}
	}
	var dir string // a test is in the package that was named last
	tests := 0
	for _, m := range regexp.MustCompile("`(Test\\w+|(?:pkg|internal|test)/[\\w/]+)`").FindAllStringSubmatch(read(t, "docs/reference/security.md"), -1) {
		if !strings.HasPrefix(m[1], "Test") {
			dir = m[1]
		} else if tests++; !declared[dir+" "+m[1]] {
			t.Errorf("%s has no %s", dir, m[1])
		}
	}
	if tests == 0 {
		t.Error("the table names no test")
	}
}

// The comparison goes both ways, so it also fails if warningCodes loses sight of a way to raise one.
func TestTheReferenceListsEveryWarning(t *testing.T) {
	var listed []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([^|]+)` \\|").FindAllStringSubmatch(read(t, "docs/reference/warnings.md"), -1) {
		listed = append(listed, strings.Split(row[1], "`, `")...)
	}
	raised := warningCodes(t)
	for code, file := range raised {
		if !slices.Contains(listed, code) {
			t.Errorf("%s raises %s, which warnings.md does not list", file, code)
		}
	}
	for _, code := range listed {
		if raised[code] == "" {
			t.Errorf("warnings.md lists %s, which nothing raises", code)
		}
	}
}

// warningCodes returns the codes, each with a file that has it. They are the literals that the packages which build
// warnings give to something named for a code or a warning, and the refusals of an invite or a sign-in, which pass for codes.
func warningCodes(t *testing.T) map[string]string {
	t.Helper()
	sources := slices.DeleteFunc(files(t, ".go"), func(name string) bool { return strings.HasSuffix(name, "_test.go") })
	warns := map[string]bool{"pkg/protocol/admission.go": true}
	for _, file := range sources {
		if strings.Contains(read(t, file), "health.Warning{") {
			warns[path.Dir(file)] = true
		}
	}
	codes := map[string]string{}
	takesCode, isCode := regexp.MustCompile(`^(?i:code|warn)|^w\.add$|^Admission(Invite|Login)`), regexp.MustCompile(`^"[a-z]+(-[a-z0-9]+)*"$`)
	for _, file := range slices.DeleteFunc(sources, func(name string) bool { return !warns[name] && !warns[path.Dir(name)] }) {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, read(t, file), 0)
		if err != nil {
			t.Fatal(err)
		}
		for n := range ast.Preorder(parsed) {
			name, value := receiver(n)
			if r, ok := n.(*ast.ReturnStmt); ok && len(r.Results) == 2 && path.Base(file) == "warnings.go" {
				name, value = "code", r.Results[0]
			}
			if literal, ok := value.(*ast.BasicLit); ok && takesCode.MatchString(name) && isCode.MatchString(literal.Value) {
				codes[strings.Trim(literal.Value, `"`)] = file
			}
		}
	}
	return codes
}

// receiver returns the first value that n hands to something, and the name of that.
func receiver(n ast.Node) (name string, value ast.Expr) {
	var to ast.Expr
	switch n := n.(type) {
	case *ast.KeyValueExpr:
		to, value = n.Key, n.Value
	case *ast.AssignStmt:
		to, value = n.Lhs[0], n.Rhs[0]
	case *ast.ValueSpec:
		if len(n.Values) > 0 {
			to, value = n.Names[0], n.Values[0]
		}
	case *ast.CallExpr:
		if len(n.Args) > 0 {
			to, value = n.Fun, n.Args[0]
		}
	}
	if value == nil {
		return "", nil
	}
	return strings.TrimPrefix(types.ExprString(to), "out."), value
}

func TestTheGuideShowsTheExampleAsItIs(t *testing.T) {
	_, body, found := strings.Cut(read(t, "examples/wiki/main.go"), "\nfunc main")
	if !found || !strings.Contains(read(t, "docs/guide/library.md"), body) {
		t.Error("docs/guide/library.md differs from examples/wiki/main.go")
	}
}
