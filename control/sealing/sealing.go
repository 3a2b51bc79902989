// Package sealing encrypts what the database must not hold in the clear, under a key in a file of its own.
package sealing

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"neutrino/control/store"
)

const keyBytes = 32

// box is one sealed value. All in a database have the same key.
type box struct {
	ID          string `json:"id"`
	Fingerprint string `json:"key_fingerprint"`
	Ciphertext  []byte `json:"ciphertext"`
}

var boxes = store.Table[box]{Kind: "sealed", ID: func(b *box) string { return b.ID }}

// ErrNoKey means that the file is not the key of what the database has sealed.
var ErrNoKey = errors.New("the key of the secrets is unavailable")

// KeyFile is the path of a key. It is read at each use, so that one which is put there late needs no restart.
type KeyFile string

type key struct {
	cipher.AEAD
	fingerprint string
}

func (f KeyFile) noKey(cause error) error {
	return fmt.Errorf("%w: %w: copy the file from the server that made it, or from its backup, to %s, or give its path as --secrets-key",
		ErrNoKey, cause, f)
}

// read takes any key if fingerprint is empty.
func (f KeyFile) read(fingerprint string) (key, error) {
	text, err := os.ReadFile(string(f))
	if err != nil {
		return key{}, f.noKey(err)
	}
	secret, err := base64.StdEncoding.DecodeString(strings.TrimSpace(string(text)))
	if err != nil || len(secret) != keyBytes {
		return key{}, f.noKey(fmt.Errorf("the file does not hold %d bytes in base64", keyBytes))
	}
	sum := sha256.Sum256(secret)
	found := key{fingerprint: fmt.Sprintf("%x", sum[:8])}
	if fingerprint != "" && found.fingerprint != fingerprint {
		return key{}, f.noKey(errors.New("the file holds another key than the database's secrets were sealed with"))
	}
	block, err := aes.NewCipher(secret)
	if err == nil {
		found.AEAD, err = cipher.NewGCMWithRandomNonce(block)
	}
	return found, err
}

// create has the key on disk, whole, before anything is sealed with it. It never replaces one.
func (f KeyFile) create() error {
	secret := make([]byte, keyBytes)
	_, _ = rand.Read(secret) // it never fails
	dir, err := os.Open(filepath.Dir(string(f)))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := os.CreateTemp(dir.Name(), "."+filepath.Base(string(f)))
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = fmt.Fprintln(file, base64.StdEncoding.EncodeToString(secret))
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), string(f)); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return dir.Sync()
}

// fingerprintIn is empty if the database has nothing sealed.
func fingerprintIn(tx store.AnyTx) (string, error) {
	first, err := boxes.List(tx, store.Query{Limit: 1})
	if len(first) == 0 {
		return "", err
	}
	return first[0].Fingerprint, nil
}

// Check returns ErrNoKey if the database has something sealed that the file cannot open.
func (f KeyFile) Check(tx store.AnyTx) error {
	fingerprint, err := fingerprintIn(tx)
	if fingerprint != "" {
		_, err = f.read(fingerprint)
	}
	return err
}

// Seal stores a value that opens only under this id. It makes the file if the database has nothing sealed yet.
func (f KeyFile) Seal(tx store.AnyTx, id string, value []byte) error {
	fingerprint, err := fingerprintIn(tx)
	if err != nil {
		return err
	}
	k, err := f.read(fingerprint)
	if fingerprint == "" && errors.Is(err, fs.ErrNotExist) {
		if err := f.create(); err != nil {
			return fmt.Errorf("make the key of the secrets: %w: let the server write %s, or give another --secrets-key", err, f)
		}
		k, err = f.read("")
	}
	if err != nil {
		return err
	}
	return boxes.Put(tx, &box{ID: id, Fingerprint: k.fingerprint, Ciphertext: k.Seal(nil, nil, value, []byte(id))})
}

// Open returns what Seal stored.
func (f KeyFile) Open(tx store.AnyTx, id string) ([]byte, error) {
	sealed, err := boxes.Get(tx, id)
	if err != nil {
		return nil, err
	}
	k, err := f.read(sealed.Fingerprint)
	if err != nil {
		return nil, err
	}
	value, err := k.Open(nil, nil, sealed.Ciphertext, []byte(id))
	if err != nil {
		return nil, fmt.Errorf("the sealed record %s is damaged: %w", id, err)
	}
	return value, nil
}

// Delete removes a value, if there is one, and needs no key.
func Delete(tx store.AnyTx, id string) error { return boxes.Delete(tx, id) }
