package main

import (
	"context"
	"time"
)

const (
	// Each wake-up costs a starved sandbox some of the little that it gets.
	stallProbeInterval = 500 * time.Millisecond
	// A sandbox that uses up its own CPU limit is held back for one period of 100 ms at most.
	shortestStall = 150 * time.Millisecond
	// A sandbox that gets a hundredth of a core still wakes on time more often than not.
	starvedAfterStall = 5 * time.Second
)

// timeLimit is how long a command may run. Up to forStalls is added for time in which the sandbox
// was starved, which the agent knows by waking late itself.
type timeLimit struct {
	length, forStalls time.Duration
}

// sleeper returns how long it really slept, and false if it was interrupted.
type sleeper func(time.Duration) (time.Duration, bool)

// passes returns when the limit has passed, or false as soon as a sleep is interrupted.
func (limit timeLimit) passes(sleep sleeper) bool {
	var starvedFor time.Duration
	for limit.length > 0 {
		asked := limit.length
		if limit.forStalls > 0 {
			asked = min(asked, stallProbeInterval)
		}
		slept, whole := sleep(asked)
		if !whole {
			return false
		}
		limit.length -= slept
		if late := slept - asked; late >= shortestStall {
			starvedFor = slept + starvedAfterStall
		}
		if starvedFor > 0 {
			starvedFor -= slept
			given := min(slept, limit.forStalls)
			limit.length, limit.forStalls = limit.length+given, limit.forStalls-given
		}
	}
	return true
}

func sleepUntilDone(ctx context.Context) sleeper {
	return func(length time.Duration) (time.Duration, bool) {
		began := time.Now()
		select {
		case <-time.After(length):
			return time.Since(began), true
		case <-ctx.Done():
			return 0, false
		}
	}
}
