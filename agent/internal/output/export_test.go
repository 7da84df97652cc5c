package output

import "sync/atomic"

const (
	TailBytes      = tailBytes
	MaxHeldBytes   = maxHeldBytes
	MaxLoggedBytes = maxLoggedBytes
	LogCutNotice   = logCutNotice
)

func (r *Retention) Held() *atomic.Int64 { return &r.held }
