package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

func applyFile(path string, text []byte, byKey map[string]*pflag.Flag) error {
	// Windows editors start a file with a byte-order mark, and PowerShell writes UTF-16.
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var settings map[string]any
	if err := toml.Unmarshal(text, &settings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := syntax.Position()
			return fmt.Errorf("%s:%d: %w (at column %d: if it looks right, retype it, since pasted quotes and spaces may not be plain ones)",
				path, line, suggestQuotes(strings.Split(string(text), "\n")[line-1], err), column)
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	lines := keyLines(text)
	keys := slices.SortedFunc(maps.Keys(settings), func(a, b string) int { return lines[a] - lines[b] })
	for _, key := range keys {
		flag, known := byKey[key]
		if !known {
			return fmt.Errorf("%s:%d: unknown key %q: %s", path, lines[key], key, adviseOnKey(key, settings[key], byKey))
		}
		if flag.Changed {
			continue
		}
		if err := setFlag(flag, settings[key]); err != nil {
			return fmt.Errorf("%s:%d: %s: %w", path, lines[key], key, err)
		}
		flag.Changed = true
	}
	return nil
}

// suggestQuotes adds the remedy to the syntax error of a line such as local_ip = 10.0.0.1.
func suggestQuotes(line string, err error) error {
	line, _, _ = strings.Cut(line, "#")
	key, value, _ := strings.Cut(line, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	if value == "" || strings.ContainsAny(value, `"'[]{}`) || toml.Unmarshal([]byte("key = "+value), new(map[string]any)) == nil {
		return err
	}
	// The value is not repeated, since it may be a secret.
	return fmt.Errorf("%w: put the value of %q in straight quotes", err, key)
}

// keyLines finds the line on which each top-level key of a valid document first appears.
func keyLines(text []byte) map[string]int {
	lines := map[string]int{}
	var parser unstable.Parser
	parser.Reset(text)
	for inTable := false; parser.NextExpression(); {
		expression := parser.Expression()
		if expression.Kind != unstable.KeyValue {
			inTable = true
		} else if inTable {
			continue
		}
		if parts := expression.Key(); parts.Next() && lines[string(parts.Node().Data)] == 0 {
			lines[string(parts.Node().Data)] = parser.Shape(parts.Node().Raw).Start.Line
		}
	}
	return lines
}

// setFlag takes an array as a repeated flag, and a table as repeated KEY=VALUE pairs.
func setFlag(flag *pflag.Flag, value any) error {
	list, isList := flag.Value.(pflag.SliceValue)
	isMap := strings.HasPrefix(flag.Value.Type(), "stringTo")
	var texts []string
	var nested bool
	switch value := value.(type) {
	case []any:
		if !isList && !isMap {
			return errors.New("give one value, not an array")
		}
		for _, item := range value {
			texts, nested = append(texts, fmt.Sprint(item)), nested || isCompound(item)
		}
	case map[string]any:
		if isList {
			return errors.New(`give an array, such as ["a", "b"], not a table`)
		} else if !isMap {
			return errors.New("give a value, not a table")
		}
		for key, item := range value {
			texts, nested = append(texts, fmt.Sprintf("%s=%v", key, item)), nested || isCompound(item)
		}
	default:
		texts = []string{fmt.Sprint(value)}
	}
	if nested {
		return errors.New("give plain values in it, not arrays or tables")
	} else if _, isArray := value.([]any); isArray && isList {
		return list.Replace(texts)
	}
	for _, text := range texts {
		if err := flag.Value.Set(text); err != nil && isMap {
			return fmt.Errorf("%q is not a name with a value of the right kind: %w", text, err)
		} else if err != nil {
			return fmt.Errorf("%q is not a valid %s: %w", text, cmp.Or(flag.Value.Type(), "value"), err)
		}
	}
	return nil
}

func isCompound(value any) bool {
	switch value.(type) {
	case []any, map[string]any:
		return true
	}
	return false
}

// adviseOnKey names another key only if the unknown one could be a slip for it.
func adviseOnKey(key string, value any, byKey map[string]*pflag.Flag) string {
	key = strings.ToLower(key)
	nearest := slices.MinFunc(slices.Sorted(maps.Keys(byKey)), func(a, b string) int {
		return editDistance(key, a) - editDistance(key, b)
	})
	if editDistance(key, nearest) <= (len(key)+1)/3 {
		return fmt.Sprintf("the nearest is %q", nearest)
	} else if _, isTable := value.(map[string]any); isTable {
		return "the file has no such section: write its keys at the top, as the manual's configuration.md lists them"
	}
	return "the manual's configuration.md lists the keys, which are the daemon's flags with underscores"
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
