package core

import (
	"encoding/base64"
	"errors"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"neutrino/control/engine"
	"neutrino/control/sealing"
)

// KeyManagerMeta is what secrets and containers show in place of most of Meta.
type KeyManagerMeta struct {
	Status  string    `json:"status,omitempty" api:"derived"`
	Created time.Time `json:"created,omitzero" api:"derived"`
	Updated time.Time `json:"updated,omitzero" api:"derived"`
}

// keyManagerOmits are not Barbican's, and its client fails on any attribute that it does not know.
var keyManagerOmits = []string{"id", "description", "project_id", "tags", "revision_number", "created_at", "updated_at"}

func keyManagerMetaOf(m engine.Meta) KeyManagerMeta {
	return KeyManagerMeta{Status: "ACTIVE", Created: m.CreatedAt, Updated: m.UpdatedAt}
}

// Secret describes a payload, which is sealed under its id and can be given only once.
type Secret struct {
	engine.Meta
	KeyManagerMeta
	Ref string `json:"secret_ref,omitempty" api:"derived"`
	// These four are the client's own notes.
	Type      string `json:"secret_type" api:"create,default=opaque,enum=opaque|symmetric|public|private|passphrase|certificate"`
	Algorithm string `json:"algorithm" api:"create,null,alias=alg"`
	BitLength int32  `json:"bit_length" api:"create,null,min=0,alias=bits"`
	Mode      string `json:"mode" api:"create,null"`

	Expiration engine.Time `json:"expiration,omitzero" api:"create,null"`
	// ContentTypes has the payload's as "default", once there is one.
	ContentTypes map[string]string `json:"content_types,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty" api:"hidden"`

	// Payload has no type, so that the engine refuses none, and so quotes none.
	Payload         any    `json:"payload,omitempty" api:"create,input"`
	PayloadType     string `json:"payload_content_type,omitempty" api:"create,input,null"`
	PayloadEncoding string `json:"payload_content_encoding,omitempty" api:"create,input,null"`
}

// Secrets are visible only to their project.
var Secrets = engine.Declare[Secret](engine.Spec{Dialect: engine.Barbican, Singular: "secret", Omit: keyManagerOmits, Quota: true, QuotaAlias: "secrets"})

var secretRules = engine.Rules[Secret]{
	Create: createSecret,
	Expand: func(tx *Tx, s *Secret) error {
		s.Ref, s.KeyManagerMeta = tx.Root+"/secrets/"+s.ID, keyManagerMetaOf(s.Meta)
		return nil
	},
}

const (
	maxPayloadBytes = 32 << 10
	plainText       = "text/plain"
	anyBytes        = "application/octet-stream"
)

var payloadTypes = []string{plainText, anyBytes, "application/pkcs8", "application/pkix-cert"}

func mediaType(header string) string {
	parsed, _, _ := mime.ParseMediaType(header) // what is malformed is no known type
	return parsed
}

func (s *Secret) hasExpired(tx *Tx) bool {
	return !s.Expiration.IsZero() && tx.Now.After(s.Expiration.Time)
}

func createSecret(tx *Tx, s *Secret, _ Input) error {
	text, isText := s.Payload.(string)
	switch {
	case s.hasExpired(tx):
		return engine.BadRequest("The expiration of a new secret must be in the future.")
	case s.Payload == nil && s.PayloadType+s.PayloadEncoding == "":
		return nil
	case !isText:
		return engine.BadRequest("The payload must be a string. To send it later, leave out its content type and encoding too.")
	case mediaType(s.PayloadType) != plainText && s.PayloadEncoding == "":
		return engine.BadRequest("A payload needs the payload_content_type text/plain, or another and the payload_content_encoding base64.")
	}
	return s.seal(tx, []byte(text), s.PayloadType, s.PayloadEncoding)
}

func (s *Secret) seal(tx *Tx, payload []byte, contentType, encoding string) (err error) {
	if !slices.Contains(payloadTypes, mediaType(contentType)) || len(contentType) > engine.MaxTextLength {
		return engine.BadRequest("The content type %s is not one of %s.", engine.Quote(contentType), strings.Join(payloadTypes, ", "))
	}
	if strings.EqualFold(encoding, "base64") {
		payload, err = base64.StdEncoding.AppendDecode(nil, payload)
	} else if encoding != "" && !strings.EqualFold(encoding, "binary") {
		return engine.BadRequest("The content encoding %s is unknown: use base64.", engine.Quote(encoding))
	}
	switch {
	case err != nil:
		return engine.BadRequest("The payload is not in base64, which is its content encoding.")
	case len(payload) == 0:
		return engine.BadRequest("The payload is empty.")
	case len(payload) > maxPayloadBytes:
		return engine.Refuse(http.StatusRequestEntityTooLarge, "PayloadTooLarge", "The payload has %d bytes, and the limit is %d.", len(payload), maxPayloadBytes)
	}
	s.ContentTypes = map[string]string{"default": contentType}
	return withoutKey(ConfigOf(tx).SecretsKey.Seal(tx, s.ID, payload))
}

// withoutKey tells a client what to ask for. The server's paths are for its log.
func withoutKey(err error) error {
	if errors.Is(err, sealing.ErrNoKey) {
		return engine.Refuse(http.StatusServiceUnavailable, "SecretsKeyUnavailable", "This server lacks the key that secrets are sealed with, "+
			"and the request changed nothing: an operator must put the deployment's secrets.key where the server's --secrets-key points.")
	}
	return err
}

func (s *Secret) open(tx *Tx) ([]byte, error) {
	if s.ContentTypes == nil {
		return nil, engine.NotFound("PayloadNotFound", "Secret %s has no payload yet: send one with PUT.", s.ID)
	} else if s.hasExpired(tx) {
		return nil, engine.NotFound("PayloadNotFound", "Secret %s expired at %s: store a new one.", s.ID, s.Expiration.Format(time.RFC3339))
	}
	payload, err := ConfigOf(tx).SecretsKey.Open(tx, s.ID)
	return payload, withoutKey(err)
}

func putPayload(tx *Tx, s *Secret) (any, error) {
	if s.ContentTypes != nil {
		return nil, engine.Conflict("SecretHasPayload", "Secret %s already has a payload, which cannot change: store a new secret.", s.ID)
	}
	if err := s.seal(tx, tx.RawBody, tx.Header.Get("Content-Type"), tx.Header.Get("Content-Encoding")); err != nil {
		return nil, err
	}
	return nil, Secrets.Save(tx, s)
}

func showPayload(tx *Tx, s *Secret) (any, error) {
	if !tx.Caller.CanWrite() {
		return nil, engine.Forbidden("Reading a secret's payload needs the member role.")
	}
	payload, err := s.open(tx)
	if err != nil {
		return nil, err
	}
	stored := s.ContentTypes["default"]
	for accepted := range strings.SplitSeq(tx.Header.Get("Accept"), ",") {
		if accepted == "" || slices.Contains([]string{"*/*", anyBytes, mediaType(stored)}, mediaType(accepted)) {
			return engine.Document{ContentType: stored, Content: payload}, nil
		}
	}
	return nil, engine.Refuse(http.StatusNotAcceptable, "NotAcceptable", "The payload of secret %s is %s: ask for that content type.", s.ID, stored)
}

func dropPayload(tx *Tx, before, after *Secret) error {
	if after != nil {
		return nil
	}
	return sealing.Delete(tx, before.ID)
}

// referredID takes the id from the URL of a secret or a container, which nothing ever fetches.
func referredID(ref string) string { return path.Base(ref) }

// refersTo reports whether a reference is a URL in this collection, or a bare id.
func refersTo(ref, collection string) bool {
	return !strings.Contains(ref, "/") || path.Base(path.Dir(strings.TrimRight(ref, "/"))) == collection
}
