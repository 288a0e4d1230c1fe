package api_test

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/mudler/edgevpn/pkg/api"
)

// object is a part of the OpenAPI document.
type object = map[string]any

func child(o object, keys ...string) object {
	for _, key := range keys {
		o, _ = o[key].(object)
	}
	return o
}

// operations returns the document, and its operations by names such as "GET /api/status".
func operations(t *testing.T) (document object, byName map[string]object) {
	if err := yaml.Unmarshal([]byte(api.OpenAPI), &document); err != nil {
		t.Fatal(err)
	}
	byName = map[string]object{}
	for path := range child(document, "paths") {
		for method := range child(document, "paths", path) {
			if method != "parameters" {
				byName[strings.ToUpper(method)+" "+path] = child(document, "paths", path, method)
			}
		}
	}
	return document, byName
}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	_, described := operations(t)
	for _, pattern := range api.Patterns() {
		name := strings.NewReplacer("...}", "}", "{$}", "").Replace(pattern)
		if described[name] == nil {
			t.Errorf("openapi.yaml lacks %s", name)
		}
		delete(described, name)
	}
	for name := range described {
		t.Errorf("the server lacks %s", name)
	}
}

// forbidUnlisted makes a field that a schema does not list an error.
func forbidUnlisted(o object) {
	for key := range o {
		forbidUnlisted(child(o, key))
	}
	if o["type"] == "object" && o["additionalProperties"] == nil {
		o["additionalProperties"] = false
	}
}

// Every operation is called. Its status must be a listed one, and its answer must fit the schema.
func TestAnswersFitOpenAPI(t *testing.T) {
	f := newFixture(t)
	f.claimAddress(f.other, "10.1.0.2")
	document, described := operations(t)
	forbidUnlisted(document)
	fill := strings.NewReplacer("{bucket}", "notes", "{key}", "a", "{id}", f.other.ID().String(), "{", "", "}", "")

	for _, name := range slices.Sorted(maps.Keys(described)) {
		if described[name]["x-control-only"] == true {
			f.want(fill.Replace(name), "", http.StatusNotFound, "no such route")
			continue
		}
		f.want("PUT /api/ledger/notes/a/text", "", http.StatusOK, "")
		response := f.open(fill.Replace(name), "1")
		defer response.Body.Close()

		listed := child(described[name], "responses", strconv.Itoa(response.StatusCode))
		if ref, ok := listed["$ref"].(string); ok {
			listed = child(document, strings.Split(ref, "/")[1:]...)
		}
		mediaType, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
		content := child(listed, "content", mediaType)
		if listed == nil || content == nil && listed["content"] != nil {
			t.Errorf("%s: %s as %s is not listed", name, response.Status, mediaType)
		} else if mediaType == "application/json" {
			answer := must(jsonschema.UnmarshalJSON(response.Body))(t)
			if err := compile(t, document, child(content, "schema")).Validate(answer); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func compile(t *testing.T, document, schema object) *jsonschema.Schema {
	root := object{"components": document["components"]}
	maps.Copy(root, schema)
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("openapi.json", root); err != nil {
		t.Fatal(err)
	}
	return must(compiler.Compile("openapi.json"))(t)
}
