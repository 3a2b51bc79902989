package model

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"strings"
	"unicode"
)

// maxPatternSteps keeps a compiled pattern within PCRE's 64 KiB.
const maxPatternSteps = 1000

// PCRE rewrites a tenant's regular expression, in RE2's syntax, for a proxy that matches bytes with PCRE.
// The two differ in what they accept, so the result uses only what is plain in both.
func PCRE(pattern string) (string, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return "", err
	}
	if program, err := syntax.Compile(parsed.Simplify()); err != nil || len(program.Inst) > maxPatternSteps {
		return "", errors.New("it repeats too much: lower the counts in its braces")
	}
	return writePCRE(parsed), nil
}

var pcreAtoms = map[syntax.Op]string{
	syntax.OpNoMatch: "(?!)", syntax.OpEmptyMatch: "(?:)", syntax.OpAnyChar: ".", syntax.OpAnyCharNotNL: ".",
	syntax.OpBeginLine: "^", syntax.OpBeginText: "^", syntax.OpEndLine: "$", syntax.OpEndText: "$",
	syntax.OpWordBoundary: `\b`, syntax.OpNoWordBoundary: `\B`,
}

func writePCRE(re *syntax.Regexp) string {
	parts := make([]string, len(re.Sub))
	for i, sub := range re.Sub {
		parts[i] = writePCRE(sub)
	}
	group := "(?:" + strings.Join(parts, "|") + ")"
	switch re.Op {
	case syntax.OpLiteral:
		return writeLiteral(re)
	case syntax.OpCharClass:
		return writeClass(re.Rune)
	case syntax.OpConcat, syntax.OpCapture:
		return strings.Join(parts, "")
	case syntax.OpAlternate:
		return group
	case syntax.OpStar:
		return group + "*"
	case syntax.OpPlus:
		return group + "+"
	case syntax.OpQuest:
		return group + "?"
	case syntax.OpRepeat:
		return group + strings.Replace(fmt.Sprintf("{%d,%d}", re.Min, re.Max), "-1", "", 1)
	default:
		return pcreAtoms[re.Op]
	}
}

func writeLiteral(re *syntax.Regexp) string {
	var text strings.Builder
	for _, b := range []byte(string(re.Rune)) {
		fmt.Fprintf(&text, `\x%02x`, b)
	}
	if re.Flags&syntax.FoldCase != 0 {
		return "(?i:" + text.String() + ")"
	}
	return text.String()
}

// writeClass takes any character beyond ASCII as any byte beyond it.
func writeClass(ranges []rune) string {
	var text strings.Builder
	for i := 0; i < len(ranges); i += 2 {
		if ranges[i+1] > unicode.MaxASCII {
			fmt.Fprintf(&text, `\x%02x-\xff`, min(ranges[i], unicode.MaxASCII+1))
			break
		}
		fmt.Fprintf(&text, `\x%02x-\x%02x`, ranges[i], ranges[i+1])
	}
	if text.Len() == 0 {
		return pcreAtoms[syntax.OpNoMatch]
	}
	return "[" + text.String() + "]"
}
