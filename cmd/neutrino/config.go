package main

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const configFlag = "config"

// withConfig lets each of the command's flags also come from NEUTRINO_<FLAG> and from
// --config FILE.toml. The command line beats the environment, which beats the file.
// It takes the command's PreRunE, and runs any that was there afterwards.
func withConfig(command *cobra.Command) *cobra.Command {
	command.Flags().String(configFlag, "", "read settings from this TOML `file`; a key is a flag's name with underscores")
	next := command.PreRunE
	command.PreRunE = func(command *cobra.Command, args []string) error {
		if err := loadSettings(command.Flags(), os.LookupEnv); err != nil || next == nil {
			return err
		}
		return next(command, args)
	}
	return command
}

func loadSettings(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) error {
	byKey := map[string]*pflag.Flag{}
	flags.VisitAll(func(flag *pflag.Flag) { byKey[strings.ReplaceAll(flag.Name, "-", "_")] = flag })
	delete(byKey, "help")
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		variable := "NEUTRINO_" + strings.ToUpper(key)
		if text, _ := lookupEnv(variable); text != "" && !byKey[key].Changed {
			if err := flags.Set(byKey[key].Name, text); err != nil {
				return fmt.Errorf("environment variable %s: %w", variable, err)
			}
		}
	}
	path := byKey[configFlag].Value.String()
	if path == "" {
		return nil
	}
	delete(byKey, configFlag)
	return loadFile(path, byKey)
}

func loadFile(path string, byKey map[string]*pflag.Flag) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the configuration: %w", err)
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	var settings map[string]any
	if err := toml.Unmarshal(text, &settings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return fmt.Errorf("%s:%d: %w", path, line, err)
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	lines := keyLines(text)
	keys := slices.SortedFunc(maps.Keys(settings), func(a, b string) int { return lines[a] - lines[b] })
	for _, key := range keys {
		flag, known := byKey[key]
		if !known {
			return fmt.Errorf("%s:%d: unknown key %q: the nearest is %q", path, lines[key], key, nearestKey(key, byKey))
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
	switch value := value.(type) {
	case []any:
		if !isList && !isMap {
			return errors.New("give one value, not an array")
		}
		for _, item := range value {
			texts = append(texts, fmt.Sprint(item))
		}
		if isList {
			return list.Replace(texts)
		}
	case map[string]any:
		if !isMap {
			return errors.New("give a value, not a table")
		}
		for key, item := range value {
			texts = append(texts, fmt.Sprintf("%s=%v", key, item))
		}
	default:
		texts = []string{fmt.Sprint(value)}
	}
	for _, text := range texts {
		if err := flag.Value.Set(text); err != nil {
			return fmt.Errorf("%q is not a valid %s: %w", text, flag.Value.Type(), err)
		}
	}
	return nil
}

func nearestKey(key string, byKey map[string]*pflag.Flag) string {
	return slices.MinFunc(slices.Sorted(maps.Keys(byKey)), func(a, b string) int {
		return editDistance(key, a) - editDistance(key, b)
	})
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
