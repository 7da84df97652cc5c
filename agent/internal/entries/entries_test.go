package entries_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"rollcage.dev/agent/internal/agenttest"
	"rollcage.dev/agent/internal/agenttest/assert"
	"rollcage.dev/agent/internal/entries"
)

func list(c agenttest.Client, query string) (text string) {
	var found []entries.Entry
	assert.NoError(c, json.Unmarshal([]byte(c.OK("GET", "/v1/entries?"+query, "")), &found))
	for _, each := range found {
		text += fmt.Sprintf("%s:%s ", each.Path, each.Kind)
	}
	return text
}

func TestAListingGoesAsDeepAsAskedAndFollowsNoLinkBelowItsFolder(t *testing.T) {
	c := agenttest.New(t)
	c.Sh("mkdir -p d/b/c; touch d/a d/b/c/deep; ln -s . d/loop; ln -s gone d/broken; mkfifo fifo")
	assert.Equal(t, list(c, "path=d"), "d:folder ")
	assert.Equal(t, list(c, "path=d&depth=2"), "d/a:file d/b:folder d/b/c:folder d/broken:link d/loop:folder ")
	c.Refused(404, "NotFound", "GET", "/v1/entries?path=none", "")
	c.Refused(409, "NotADirectory", "GET", "/v1/entries?path=fifo&depth=1", "")
}

func TestAListingHasItsUsersRights(t *testing.T) {
	agenttest.NeedRoot(t)
	c := agenttest.New(t)
	c.Sh("mkdir -m 700 private")
	c.Refused(403, "PermissionDenied", "GET", "/v1/entries?path=private&depth=1&user=1234", "")
	c.Refused(400, "BadRequest", "GET", "/v1/folders?user=no-such-user", "")
}
