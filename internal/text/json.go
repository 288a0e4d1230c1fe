package text

import (
	"encoding/json"
	"strings"
)

var separators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

// JSON encodes v with only the escapes that JSON needs. json.Marshal adds
// those of HTML, which make six bytes of one, and so would count against limits.
func JSON(v any) (string, error) {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return separators.Replace(strings.TrimSuffix(encoded.String(), "\n")), err
}
