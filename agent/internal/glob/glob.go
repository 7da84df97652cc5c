// Package glob selects files by patterns with ** and walks what they match.
package glob

import (
	"errors"
	"path"
	"slices"
	"strings"
)

const anySegments = "**"

// Pattern matches a name segment by segment. An absolute one begins with an empty segment.
type Pattern struct {
	segments []string
	hasSlash bool
}

func Parse(text string) (Pattern, error) {
	if text == "" {
		return Pattern{}, errors.New("a glob cannot be empty")
	}
	g := Pattern{splitName(path.Clean(text)), strings.Contains(strings.TrimSuffix(text, "/"), "/")}
	for _, segment := range g.segments {
		if _, err := path.Match(segment, ""); err != nil {
			return Pattern{}, err
		}
	}
	return g, nil
}

func splitName(cleaned string) []string {
	return strings.Split(strings.TrimSuffix(cleaned, "/"), "/")
}

func isWild(segment string) bool {
	return strings.ContainsAny(segment, `*?[\`)
}

// split returns the literal folder that leads up to the first wild segment, or else to the last
// segment, and the glob for what is below it.
func (g Pattern) split() (string, Pattern) {
	if len(g.segments) == 1 && (g.segments[0] == "" || g.segments[0] == ".") {
		return path.Clean(g.segments[0] + "/"), Pattern{segments: []string{anySegments}}
	}
	first := slices.IndexFunc(g.segments, isWild)
	if first < 0 {
		first = len(g.segments) - 1
	}
	if first == 0 {
		return ".", g
	}
	return path.Clean(strings.Join(g.segments[:first], "/") + "/"), Pattern{segments: g.segments[first:]}
}

// positions is how many of a glob's segments a name may have used up, in rising order. Following
// all of them at once keeps matching linear, however many ** there are.
type positions []int

func (g Pattern) begin() positions {
	return g.reach(nil, 0)
}

func (g Pattern) reach(at positions, position int) positions {
	for ; ; position++ {
		if len(at) == 0 || at[len(at)-1] < position {
			at = append(at, position)
		}
		if position == len(g.segments) || g.segments[position] != anySegments {
			return at
		}
	}
}

func (g Pattern) step(at positions, segment string) (next positions) {
	for _, position := range at {
		switch {
		case position == len(g.segments):
		case g.segments[position] == anySegments:
			next = g.reach(next, position)
		case matchSegment(g.segments[position], segment):
			next = g.reach(next, position+1)
		}
	}
	return next
}

func (g Pattern) matched(at positions) bool {
	return len(at) > 0 && at[len(at)-1] == len(g.segments)
}

func matchSegment(pattern, segment string) bool {
	if segment == "" { // the root, which * does not stand for
		return pattern == ""
	}
	matches, _ := path.Match(pattern, segment)
	return matches
}

// covers says whether the glob matches the name or a folder above it.
func (g Pattern) covers(name string) bool {
	g.hasSlash = true
	return g.excludes(name) || slices.Equal(g.segments, []string{"."})
}

// excludes says whether the glob matches the name or a folder above it, at any depth if it has no
// slash.
func (g Pattern) excludes(name string) bool {
	at := g.begin()
	for _, segment := range splitName(name) {
		if !g.hasSlash {
			at = g.begin()
		}
		if at = g.step(at, segment); g.matched(at) {
			return true
		}
	}
	return false
}
