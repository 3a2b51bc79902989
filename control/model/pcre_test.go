package model

import (
	"regexp"
	"strings"
	"testing"
)

// What PCRE writes means the same in RE2, for ASCII. The proxy's own tests give it to the real one.
func TestARewrittenPatternMatchesTheSame(t *testing.T) {
	texts := []string{"", "/", "/api", "/API/v12", "/a.png", "/a/b.jpeg", "abab", "aab", "a-b", "x y"}
	for _, pattern := range []string{`^/api`, `(?i)^/api/v\d{1,2}$`, `\.(png|jpe?g)$`, `^(ab){2,}$`, `^a+?b|y$`, `[^/]*\b-`, `^$`, `a(|b)a`, `\Qx y\E`} {
		rewritten, err := PCRE(pattern)
		if err != nil {
			t.Fatalf("%s: %v", pattern, err)
		}
		for _, text := range texts {
			if want := regexp.MustCompile(pattern).MatchString(text); regexp.MustCompile(rewritten).MatchString(text) != want {
				t.Errorf("%s became %s, and should give %t for %q", pattern, rewritten, want, text)
			}
		}
	}
	for pattern, cause := range map[string]string{`(?=a)`: "unsupported", `(a)\1`: "invalid escape", `(abc){400}`: "repeats too much"} {
		if _, err := PCRE(pattern); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s gave %v, want %q", pattern, err, cause)
		}
	}
}
