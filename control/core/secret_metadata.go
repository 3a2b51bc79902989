package core

import (
	"neutrino/control/engine"
)

// A secret's metadata are the client's own notes, and are not sealed.

type metadatum struct {
	Key   string `json:"key" api:"required,min=1"`
	Value string `json:"value" api:"required"`
}

func showMetadata(_ *Tx, s *Secret) (any, error) { return Object{"metadata": s.notes()}, nil }

// notes is a copy that is never nil.
func (s *Secret) notes() Object {
	notes := Object{}
	for key, value := range s.Metadata {
		notes[key] = value
	}
	return notes
}

// saveMetadata bounds the whole, however it has grown.
func (s *Secret) saveMetadata(tx *Tx, given Input) error {
	var body struct {
		Metadata map[string]string `json:"metadata" api:"required"`
	}
	if err := given.Decode(&body); err != nil {
		return err
	}
	s.Metadata = body.Metadata
	return Secrets.Save(tx, s)
}

func replaceMetadata(tx *Tx, s *Secret) (any, error) {
	return Object{"metadata_ref": tx.Location}, s.saveMetadata(tx, tx.Body)
}

func showMetadatum(tx *Tx, s *Secret) (any, error) {
	key := tx.PathValue("key")
	value, exists := s.Metadata[key]
	if !exists {
		return nil, engine.NotFound("MetadatumNotFound", "Secret %s has no metadata with the key %s.", s.ID, engine.Quote(key))
	}
	return metadatum{key, value}, nil
}

func addMetadatum(tx *Tx, s *Secret) (any, error) {
	var given metadatum
	if err := tx.Body.Decode(&given); err != nil {
		return nil, err
	} else if _, exists := s.Metadata[given.Key]; exists {
		return nil, engine.Conflict("MetadatumExists", "Secret %s already has the key %s: change it with PUT.", s.ID, engine.Quote(given.Key))
	}
	return given, s.setMetadatum(tx, given)
}

func updateMetadatum(tx *Tx, s *Secret) (any, error) {
	var given metadatum
	if _, err := showMetadatum(tx, s); err != nil {
		return nil, err
	} else if err := tx.Body.Decode(&given); err != nil {
		return nil, err
	} else if given.Key != tx.PathValue("key") {
		return nil, engine.BadRequest("The key in the body must be that in the path.")
	}
	return given, s.setMetadatum(tx, given)
}

func (s *Secret) setMetadatum(tx *Tx, given metadatum) error {
	notes := s.notes()
	notes[given.Key] = given.Value
	return s.saveMetadata(tx, Input{"metadata": notes})
}

func deleteMetadatum(tx *Tx, s *Secret) (any, error) {
	if _, err := showMetadatum(tx, s); err != nil {
		return nil, err
	}
	delete(s.Metadata, tx.PathValue("key"))
	return nil, Secrets.Save(tx, s)
}
