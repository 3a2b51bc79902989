package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

// asUTF8 drops a byte-order mark, and converts the UTF-16 that one may announce, as PowerShell writes it.
func asUTF8(text []byte) []byte {
	const mark = '\ufeff'
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(text) >= 2 && len(text)%2 == 0 && order.Uint16(text) == mark {
			units := make([]uint16, len(text)/2)
			_, _ = binary.Decode(text, order, units) // the sizes agree
			return []byte(string(utf16.Decode(units[1:])))
		}
	}
	return bytes.TrimPrefix(text, []byte(string(mark)))
}

// lineOf returns a line, counted from 1, without its comment.
func lineOf(text []byte, number int) string {
	lines := strings.Split(string(text), "\n")
	line, _, _ := strings.Cut(lines[min(max(number, 1), len(lines))-1], "#")
	return line
}

// findLookalike reports a character that comes with text copied from a web page, and passes
// for a plain one or for none. Curly quotes matter only where they stand for syntax.
func findLookalike(text string, isSyntax bool) error {
	for _, r := range text {
		switch {
		case r == '\u00a0' || r == '\u2007' || r == '\u202f':
			return fmt.Errorf("there is a non-breaking space (%U): delete it, or type a plain space", r)
		case r != ' ' && unicode.Is(unicode.Zs, r):
			return fmt.Errorf("there is a typographic space (%U): delete it, or type a plain space", r)
		case unicode.Is(unicode.Cf, r):
			return fmt.Errorf("there is an invisible character (%U): type the line again", r)
		case isSyntax && strings.ContainsRune("\u2018\u2019\u201c\u201d\u201e", r):
			return fmt.Errorf(`there is a curly quote (%U): type a plain " instead`, r)
		}
	}
	return nil
}
