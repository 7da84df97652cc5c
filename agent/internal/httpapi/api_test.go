package httpapi_test

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func TestEveryRouteNeedsTheToken(t *testing.T) {
	c := agenttest.New(t)
	hash := sha256.Sum256([]byte(agenttest.Token))
	for _, token := range []string{"", "other", hex.EncodeToString(hash[:]), string(hash[:])} {
		for _, target := range []string{"/", "/v1/files?path=x", "/v1/commands/a", "/v1/checks"} {
			for _, method := range []string{"GET", "PUT", "POST"} {
				request, response := httptest.NewRequest(method, target, strings.NewReader("{}")), httptest.NewRecorder()
				request.Header.Set("X-Rollcage-Token", token)
				c.API.Handler(hash[:]).ServeHTTP(response, request)
				if got := response.Code; got != 401 {
					t.Errorf("%s %s with %q: got %d", method, target, token, got)
				}
			}
		}
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	c := agenttest.New(t)
	for _, body := range []string{
		`{}`, `[`, `{"argv":["true"],"outputLimit":67108865}`, `{"argv":["true"],"outputLimit":-1}`,
		`{"argv":["true"],"timeoutSeconds":-1}`, `{"driven":true}`, `{"driven":true,"timeoutSeconds":1,"script":""}`,
	} {
		c.Refused(400, "BadRequest", "POST", "/v1/commands/a", body)
	}
	c.Refused(400, "BadRequest", "POST", "/v1/commands/a?stdout=-1", `{"argv":["true"]}`)
	c.Refused(404, "NotFound", "GET", "/v1/commands/a", "")
	c.Refused(404, "NotFound", "GET", "/v2", "")
	c.Refused(405, "BadRequest", "DELETE", "/v1/files", "")
	stranger := c.Request("GET", "/v1/journal", nil)
	stranger.Header.Del("X-Rollcage-Token")
	assert.Equal(t, c.Send(stranger).StatusCode, 401)
}

func TestChecksLeaveNoTrace(t *testing.T) {
	c := agenttest.New(t)
	c.OK("POST", "/v1/checks", `{"programs": ["sh"], "writable": ["a/b/c"]}`)
	if _, err := os.Stat("a"); err == nil {
		t.Error("the check made a folder")
	}
	c.Refused(404, "NotFound", "POST", "/v1/checks", `{"programs": ["sh"], "env": {"PATH": "/nowhere"}}`)
	c.OK("PUT", "/v1/files?path=file", "")
	c.Refused(422, "Failed", "POST", "/v1/checks", `{"writable": ["file/below"]}`)
	c.Refused(400, "BadRequest", "POST", "/v1/checks", `{`)
}

func TestTheHookWaitsForTheLastCheckpoint(t *testing.T) {
	c := agenttest.New(t)
	hook := func() {
		c.API.ServeKubelet(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/notice?wait=600", nil))
	}
	hook() // with no policy, there is nothing to save
	during := c.Drive(command.Spec{})
	assert.Equal(t, during.OK("GET", "/v1/notice", ""), `{"notice":false}`+"\n")
	done := make(chan struct{})
	go func() { hook(); close(done) }()
	assert.Equal(t, during.OK("GET", "/v1/notice?wait=60", ""), `{"notice":true}`+"\n")
	select {
	case <-done:
		t.Fatal("the hook did not wait")
	default:
	}
	during.OK("DELETE", "/v1/notice", "")
	<-done
}
