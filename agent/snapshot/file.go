// Package snapshot keeps on disk the server's objects that a host holds, so that it can
// bring up its ports after a reboot while the server is away.
//
// The file is lines of a CRC-32C and JSON. The first is a header, the second holds every
// object, and each later one holds changes. A line counts whole or not at all.
package snapshot

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"neutrino/agent/fetch"
	"neutrino/control/model"
	"neutrino/control/rpc"
)

// The files, in the agent's state folder.
const (
	File = "snapshot"
	// NewFile is being written, and replaces File once it is whole.
	NewFile = File + ".new"
	// RestoredFile exists while the maps hold nothing but what File does.
	RestoredFile = File + ".restored"
)

// format rises only with a change that older versions could not skip.
const format = 1

// Owner is whose snapshot it is.
type Owner struct {
	Host       string `json:"host"`
	DatabaseID string `json:"database_id"`
}

type header struct {
	Format int `json:"format"`
	Owner
	ResourceVersions map[string]string `json:"resource_versions"`
}

// record is a line after the header. Beside these keys, it has each resource's objects by id, under its Plural.
type record struct {
	Written time.Time
	fetch.Objects
}

const writtenKey, tunnelTypeKey = "written_at", "tunnel_type"

func (r record) MarshalJSON() ([]byte, error) {
	byKind := map[rpc.Kind]map[string]any{}
	line := map[string]any{writtenKey: r.Written, tunnelTypeKey: r.TunnelType}
	for _, resource := range rpc.Resources {
		byKind[resource.Kind] = map[string]any{}
		line[resource.Plural] = byKind[resource.Kind]
	}
	for ref, object := range r.ByRef {
		byKind[ref.Kind][ref.ID] = object
	}
	return json.Marshal(line)
}

func (r *record) UnmarshalJSON(text []byte) error {
	var line map[string]json.RawMessage
	err := json.Unmarshal(text, &line)
	read := func(key string, into any) {
		if line[key] != nil {
			err = errors.Join(err, json.Unmarshal(line[key], into))
		}
	}
	read(writtenKey, &r.Written)
	read(tunnelTypeKey, &r.TunnelType)
	r.ByRef = map[rpc.Ref]any{}
	for _, resource := range rpc.Resources {
		byID := reflect.New(reflect.MapOf(reflect.TypeFor[string](), reflect.PointerTo(resource.Type)))
		read(resource.Plural, byID.Interface())
		for id, object := range byID.Elem().Seq2() {
			ref := rpc.Ref{Kind: resource.Kind, ID: id.String()}
			if r.ByRef[ref] = object.Interface(); object.IsNil() {
				r.ByRef[ref] = nil
			}
		}
	}
	return err
}

// Snapshot is what the file holds. None of its objects is nil.
type Snapshot struct {
	Owner
	// Written is the time of the last change.
	Written time.Time
	fetch.Objects
}

// Read returns the snapshot in a state folder, and changes nothing. The agent may be running.
// The error wraps os.ErrNotExist if there is none.
func Read(stateDir string) (*Snapshot, error) {
	file, err := os.Open(filepath.Join(stateDir, File))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	snapshot, err := parse(bufio.NewReader(file))
	if err != nil {
		return nil, fmt.Errorf("%s: %w: the agent replaces it once it hears the server", file.Name(), err)
	}
	return snapshot, nil
}

func parse(lines *bufio.Reader) (*Snapshot, error) {
	var head header
	if err := readLine(lines, &head); err != nil {
		return nil, fmt.Errorf("its header is damaged: %w", err)
	}
	if err := head.check(); err != nil {
		return nil, err
	}
	snapshot := &Snapshot{Owner: head.Owner}
	for number := 2; ; number++ {
		var next record
		if err := readLine(lines, &next); err != nil {
			// A power cut can tear the last change, but nothing before it.
			if _, more := lines.Peek(1); errors.Is(more, io.EOF) && number > 2 {
				return snapshot, nil
			}
			return nil, fmt.Errorf("line %d is damaged: %w", number, err)
		}
		snapshot.Apply(next.Objects)
		snapshot.Written = next.Written
	}
}

func (h header) check() error {
	if h.Format != format {
		return fmt.Errorf("it has format %d, and this version reads format %d", h.Format, format)
	}
	for kind, history := range rpc.Catalog() {
		written, known := h.ResourceVersions[kind]
		at := slices.Index(history.Names(), written)
		if known && (at < 0 || slices.ContainsFunc(history[at+1:], func(later model.Version) bool { return later.Up != nil })) {
			return fmt.Errorf("it has version %q of %s, and this version reads %s", written, kind, history.Newest())
		}
	}
	return nil
}

func newHeader(owner Owner) header {
	h := header{format, owner, map[string]string{}}
	for kind, history := range rpc.Catalog() {
		h.ResourceVersions[kind] = history.Newest()
	}
	return h
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(text []byte) []byte { return fmt.Appendf(nil, "%08x", crc32.Checksum(text, castagnoli)) }

func readLine(lines *bufio.Reader, value any) error {
	line, err := lines.ReadBytes('\n')
	if err != nil {
		return err
	}
	sum, text, _ := bytes.Cut(line[:len(line)-1], []byte(" "))
	if !bytes.Equal(sum, checksum(text)) {
		return errors.New("wrong checksum")
	}
	return json.Unmarshal(text, value)
}

// writeLines returns how many bytes it wrote, once they are on the disk, and closes the file.
func writeLines(file *os.File, values ...any) (written int64, err error) {
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, value := range values {
		text, err := json.Marshal(value)
		if err != nil {
			return 0, err
		}
		count, err := fmt.Fprintf(file, "%s %s\n", checksum(text), text)
		if written += int64(count); err != nil {
			return 0, err
		}
	}
	return written, file.Sync()
}
