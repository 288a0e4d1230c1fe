package api

// OpenAPI is the API's description.
var OpenAPI = openAPI

// Patterns lists the routes, such as "GET /api/status".
func Patterns() (patterns []string) {
	for _, r := range new(Server).routes() {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}
