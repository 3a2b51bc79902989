package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const configFlag = "config"

// configDir holds agent.toml and server.toml. Tests change it.
var configDir = "/etc/neutrino"

// withConfig lets each of the settings also come from NEUTRINO_<FLAG> and from --config FILE.toml.
// The command line beats the environment, which beats the file. It takes the command's PreRunE.
func withConfig(command *cobra.Command, settings *pflag.FlagSet) *cobra.Command {
	usage := "read settings from this TOML `file`; a key is a flag's name with underscores"
	if path := defaultConfigFile(settings); path != "" {
		usage += " (default " + path + ", unless a state directory is given)"
	}
	var own pflag.FlagSet
	own.String(configFlag, "", usage)
	settings.AddFlagSet(&own)
	command.Flags().AddFlagSet(&own)
	command.PreRunE = func(*cobra.Command, []string) error { return loadSettings(settings, os.LookupEnv) }
	return command
}

// defaultConfigFile is that of the daemon whose flags the command has, if there is one.
func defaultConfigFile(flags *pflag.FlagSet) string {
	switch {
	case flags.Lookup("local-ip") != nil:
		return filepath.Join(configDir, "agent.toml")
	case flags.Lookup("bus-listen") != nil:
		return filepath.Join(configDir, "server.toml")
	}
	return ""
}

func flagsByKey(flags *pflag.FlagSet) map[string]*pflag.Flag {
	byKey := map[string]*pflag.Flag{}
	flags.VisitAll(func(flag *pflag.Flag) { byKey[strings.ReplaceAll(flag.Name, "-", "_")] = flag })
	delete(byKey, "help")
	return byKey
}

func loadSettings(flags *pflag.FlagSet, lookupEnv func(string) (string, bool)) error {
	byKey := flagsByKey(flags)
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		variable := "NEUTRINO_" + strings.ToUpper(key)
		if text, _ := lookupEnv(variable); text != "" && !byKey[key].Changed {
			if err := flags.Set(byKey[key].Name, text); err != nil {
				return fmt.Errorf("environment variable %s: %w", variable, err)
			}
		}
	}
	path := byKey[configFlag].Value.String()
	delete(byKey, configFlag)
	// A state directory of its own means another instance than the machine's, such as a lab's.
	optional := path == "" && !flags.Changed("state-dir")
	if optional {
		path = defaultConfigFile(flags)
	}
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	switch {
	case optional && errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("read the configuration (use sudo, or name another with --config): %w", err)
	case err != nil:
		return fmt.Errorf("read the configuration: %w", err)
	}
	return applyFile(path, text, byKey)
}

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
