package command

import (
	"maps"
	"slices"
)

// Listed is a live command that is running.
type Listed struct {
	ID          string            `json:"id"`
	Pid         int               `json:"pid"`
	Argv        []string          `json:"argv"`
	Env         map[string]string `json:"env,omitempty"`
	Cwd         string            `json:"cwd"`
	User        string            `json:"user"`
	Terminal    bool              `json:"terminal"`
	TakesInput  bool              `json:"takesInput"`
	StdoutBytes int64             `json:"stdoutBytes"`
	StderrBytes int64             `json:"stderrBytes"`
}

// List lets a caller that keeps no state find a command by its process id.
func (reg *Registry) List() []Listed {
	reg.mu.Lock()
	runs := slices.Collect(maps.Keys(reg.live))
	reg.mu.Unlock()
	listed := []Listed{}
	for _, r := range runs {
		if each := *r.listed; r.Pid() != 0 {
			each.Pid, each.TakesInput = r.Pid(), !r.Stdin().Closed()
			each.StdoutBytes, each.StderrBytes = r.capture.Totals()
			listed = append(listed, each)
		}
	}
	slices.SortFunc(listed, func(a, b Listed) int { return a.Pid - b.Pid })
	return listed
}

// Pid is 0 unless the command is live, and could start.
func (r *Run) Pid() int {
	if r.listed == nil {
		return 0
	}
	<-r.started
	return r.pid
}
