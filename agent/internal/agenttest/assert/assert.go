// Package assert has the checks that all of the agent's tests share.
package assert

import (
	"fmt"
	"testing"
	"time"
)

const patience = 20 * time.Second

func NoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func Equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %.300s, want %.300s", fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
	}
}

func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}
