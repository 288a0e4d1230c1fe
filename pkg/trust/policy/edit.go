package policy

import (
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// WithName returns a policy's text with a label granted to a member, under grants.names.
// It keeps the comments, but not the blank lines or the indentation.
func WithName(text, label, member string) (string, error) {
	// Empty documents may stand around the policy's own.
	var document yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); len(document.Content) == 0 || isEmpty(document.Content[0]); {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
		document = next
	}
	var out strings.Builder
	if len(document.Content) == 0 { // there are comments at most
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{}}}
		if text = strings.TrimSpace(text); text != "" {
			out.WriteString(text + "\n")
		}
	}
	at := document.Content[0]
	for _, key := range []string{"grants", "names", label} {
		if at.Kind == 0 || at.Tag == "!!null" {
			at.Kind, at.Tag, at.Value = yaml.MappingNode, "", ""
		} else if at.Kind != yaml.MappingNode || at.Anchor != "" {
			return "", errors.New("its grants are not written out in one place")
		}
		at = valueAt(at, key)
	}
	*at = yaml.Node{LineComment: at.LineComment}
	at.SetString(member)
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return out.String(), err
}

// valueAt returns the value of a mapping's key, which it adds if need be.
func valueAt(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if strings.EqualFold(mapping.Content[i].Value, key) {
			return mapping.Content[i+1]
		}
	}
	name, value := new(yaml.Node), new(yaml.Node)
	name.SetString(key)
	mapping.Content = append(mapping.Content, name, value)
	return value
}
