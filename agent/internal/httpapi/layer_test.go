package httpapi_test

import (
	"net/http"
	"strings"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/command"
)

func TestNoLayerGoesInOrOutOnceThePolicyHasStarted(t *testing.T) {
	c := agenttest.New(t)
	c.Drive(command.Spec{})
	for _, method := range []string{"POST", "GET", "PUT"} {
		status, said := c.Call(method, "/v1/layer", "")
		assert.Equal(t, status, http.StatusBadRequest)
		assert.Equal(t, strings.Contains(said, "the policy has started"), true)
	}
}
