package httpapi

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/apierror"
	"rollcage.dev/agent/internal/command"
	"rollcage.dev/agent/internal/tunnel"
)

const testToken = "token"

// parsingRoutes read all that the real routes read before they act, and never act.
func parsingRoutes(t *testing.T) map[string]map[string]route {
	parse := func(_ http.ResponseWriter, r *request) error {
		if r.offset("stdout") < 0 || r.flag("last") && r.query.Get("last") == "" || r.limit() < 0 || r.seconds("wait", 60) < 0 {
			t.Errorf("misread %q", r.URL.RawQuery)
		}
		r.mode()
		r.selection()
		r.user()
		return cmp.Or(r.err, r.readJSON(&command.Spec{}))
	}
	port := func(_ http.ResponseWriter, r *request) error {
		port, err := tunnel.ParsePort(r.PathValue("port"), []int{7707})
		if err == nil && (port < 1 || port > 65535 || port == 7707) {
			t.Errorf("accepted port %d", port)
		}
		return err
	}
	return map[string]map[string]route{
		"/v1/commands/{id}": {"POST": parse, "PUT": parse},
		"/v1/files":         {"PUT": parse},
		"/v1/archive":       {"GET": parse},
		"/v1/ports/{port}":  {"GET": port},
	}
}

func FuzzRequest(f *testing.F) {
	f.Add("POST", "/v1/commands/a?stdout=1&last=1", `{"argv":["a","é"],"stdin":"AA==","outputLimit":9,"timeoutSeconds":1e300}`)
	f.Add("PUT", "/v1/commands/a", `{"script":"x","env":{"A":"b"},"driven":true}`)
	f.Add("PUT", "/v1/files?path=a&mode=644&follow=1&user=1:2", "x")
	f.Add("GET", "/v1/archive?include=/a/**/[b-c]*&exclude=x/&limit=5", "")
	f.Add("GET", "/v1/ports/7707", "")
	hash := sha256.Sum256([]byte(testToken))
	f.Fuzz(func(t *testing.T, method, target, body string) {
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(fmt.Sprintf(
			"%s %s HTTP/1.1\r\nHost: agent\r\n%s: %s\r\nContent-Length: %d\r\n\r\n%s", method, target, tokenHeader, testToken, len(body), body))))
		if err != nil || request.RequestURI == "*" || request.Method == "CONNECT" { // not for a route to answer
			return
		}
		response := httptest.NewRecorder()
		newRouter(hash[:], parsingRoutes(t)).ServeHTTP(response, request)
		assert.Equal(t, response.Header().Get(agentHeader), "1")
		var reason apierror.Body
		if response.Code >= 400 && (json.Unmarshal(response.Body.Bytes(), &reason) != nil || reason.Code == "" || reason.Code == "Failed") {
			t.Errorf("got %d %s", response.Code, response.Body)
		}
	})
}
