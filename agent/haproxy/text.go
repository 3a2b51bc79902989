package haproxy

import (
	"fmt"
	"strings"

	"neutrino/control/model"
)

// word writes text as one word of a line, in which no byte means anything to the parser.
func word(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-./:_", b) >= 0 {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, `\x%02x`, b)
		}
	}
	return escaped.String()
}

// value is word for a text that must not vanish, nor end early.
func (c *config) value(text string) string {
	if text == "" || strings.ContainsRune(text, 0) {
		c.fail("the text %q is empty or has a NUL", text)
	}
	return word(text)
}

// argument writes a name between a fetch's brackets, where the word is parsed a second time.
func (c *config) argument(name string) string {
	if !model.IsToken(name) {
		c.fail("%q cannot be the name of a header, a cookie or a field", name)
	}
	return word(`"` + name + `"`)
}

// literal writes a header's value where HAProxy expects a format.
func (c *config) literal(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		c.fail("the text %q cannot be put in a header", text)
	}
	return c.value(strings.ReplaceAll(text, "%", "%%"))
}
