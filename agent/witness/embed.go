// Package witness embeds the Python that watches a grader's tests from inside its interpreter.
package witness

import "embed"

// Source is copied to a new folder for each run of a grader.
//
//go:embed *.py rollcage_witness/*.py
var Source embed.FS
