package httpapi

import (
	"cmp"
	"math"
	"net/http"
	"os"

	"rollcage.dev/agent/internal/account"
	"rollcage.dev/agent/internal/entries"
)

func serveEntries(w http.ResponseWriter, r *request) error {
	depth, acct := r.number("depth", 10, 0, math.MaxInt32), r.user()
	if r.err != nil {
		return r.err
	}
	lister := entries.Lister{UserName: account.UserName, GroupName: account.GroupName}
	var found []entries.Entry
	err := acct.Do(func() (err error) {
		found, err = lister.List(r.query.Get("path"), int(depth))
		return err
	})
	if err != nil {
		return err
	}
	return writeJSON(w, found)
}

func serveFolders(w http.ResponseWriter, r *request) error {
	self := account.Self()
	acct := cmp.Or(r.user(), &self)
	workdir, _ := os.Getwd() // the policy may have removed it
	if r.err != nil {
		return r.err
	}
	return writeJSON(w, map[string]string{"home": acct.Home, "workdir": cmp.Or(workdir, "/")})
}
