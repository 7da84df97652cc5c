package command

import (
	"context"
	"testing"
	"time"

	"rollcage.dev/agent/internal/agenttest/assert"
)

func TestOnlyStallsExtendATimeLimitAndOnlySoFar(t *testing.T) {
	const second = time.Second
	for name, c := range map[string]struct {
		forStalls, late time.Duration
		lateWakeUps     int
		want            time.Duration
	}{
		"no stall":                      {time.Minute, 0, 0, 6 * second},
		"throttled by its own limit":    {time.Minute, 100 * time.Millisecond, 10, 6 * second},
		"one stall, beyond the limit":   {time.Minute, 19500 * time.Millisecond, 1, 31 * second},
		"stalls that never end":         {time.Minute, 1500 * time.Millisecond, 1000, 67500 * time.Millisecond},
		"a stall with nothing to spare": {0, 4 * second, 1, 10 * second},
	} {
		t.Run(name, func(t *testing.T) {
			var total time.Duration
			passed := timeLimit{6 * second, c.forStalls}.wait(func(slept time.Duration) (time.Duration, bool) {
				if c.lateWakeUps--; c.lateWakeUps >= 0 {
					slept += c.late
				}
				total += slept
				return slept, true
			})
			assert.Equal(t, passed, true)
			assert.Equal(t, total, c.want)
		})
	}
}

func TestATimeLimitEndsWithItsCommand(t *testing.T) {
	ended, end := context.WithCancel(context.Background())
	end()
	assert.Equal(t, timeLimit{time.Hour, time.Hour}.wait(sleepUntilDone(ended, time.Now())), false)
}

func TestTimeBeforeTheFirstSleepCountsTowardsTheLimit(t *testing.T) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	assert.Equal(t, timeLimit{length: time.Hour}.wait(sleepUntilDone(ctx, time.Now().Add(-time.Hour))), true)
}
