package proc

import "slices"

// MarkerOf scans /proc afresh.
func MarkerOf(pid int) string {
	all := readProcesses()
	return all[slices.IndexFunc(all, func(p process) bool { return p.pid == pid })].marker
}
