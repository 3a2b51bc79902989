package move

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Notes are what the server does not know of this host's moves. A restarted agent would otherwise open a port that it has given away.
type Notes struct {
	// path is empty for a host that keeps none.
	path   string
	byPort map[string]note
}

type note struct {
	handover
	// Superseded is the ifindex of a device that has lost its port with no handover.
	Superseded uint32 `json:"superseded,omitempty"`
}

// handover is one that the server has yet to show. Moves is the port's before it.
type handover struct {
	From  string `json:"from,omitempty"`
	To    string `json:"to,omitempty"`
	Moves uint32 `json:"moves,omitempty"`
}

// NotesIn returns their file in a run directory, which lasts as long as the devices: until a reboot.
func NotesIn(runDir string) string { return filepath.Join(runDir, "moves.json") }

// ReadNotes reads those of a run directory, which may be "".
func ReadNotes(runDir string) (*Notes, error) {
	notes := &Notes{byPort: map[string]note{}}
	if runDir == "" {
		return notes, nil
	}
	notes.path = NotesIn(runDir)
	text, err := os.ReadFile(notes.path)
	if err == nil {
		err = json.Unmarshal(text, &notes.byPort)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read the notes %s of ports that have moved (remove it to go on without): %w", notes.path, err)
	}
	return notes, nil
}

// set changes nothing if it fails.
func (n *Notes) set(id string, next note) error {
	before := n.byPort[id]
	if next == before {
		return nil
	}
	n.put(id, next)
	if n.path == "" {
		return nil
	}
	text, err := json.Marshal(n.byPort)
	if err = errors.Join(err, os.WriteFile(n.path+".new", text, 0o600)); err == nil {
		err = os.Rename(n.path+".new", n.path)
	}
	if err != nil {
		n.put(id, before)
	}
	return err
}

func (n *Notes) put(id string, next note) {
	if n.byPort[id] = next; next == (note{}) {
		delete(n.byPort, id)
	}
}
