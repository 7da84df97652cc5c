package glob

import "testing"

func FuzzPattern(f *testing.F) {
	f.Add("/a/**/[b-c]*", "/a/b")
	f.Add("x/", ".")
	f.Fuzz(func(t *testing.T, text, name string) {
		g, err := Parse(text)
		if err != nil {
			return
		}
		if start, below := g.split(); start == "" || len(below.segments) == 0 {
			t.Errorf("cannot walk %+v", g)
		}
		g.excludes(name)
	})
}
