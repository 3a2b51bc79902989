package api

import (
	"slices"

	"neutrino/control/engine"
)

func decodeTags(body engine.Input) ([]string, error) {
	var given struct {
		Tags []string `json:"tags" api:"required"`
	}
	err := body.Decode(&given)
	return given.Tags, err
}

func tagNotFound(tag string) error {
	return engine.NotFound("TagNotFound", "Tag %.80s could not be found.", tag)
}

func (c collection) listTags(tx *engine.Tx) (any, error) {
	object, err := c.ShowObject(tx)
	return engine.Object{"tags": object["tags"]}, err
}

func (c collection) checkTag(tx *engine.Tx) (any, error) {
	object, err := c.ShowObject(tx)
	if tags, _ := object["tags"].([]any); err == nil && !slices.Contains(tags, any(tx.PathValue("tag"))) {
		return nil, tagNotFound(tx.PathValue("tag"))
	}
	return nil, err
}

func (c collection) replaceTags(tx *engine.Tx) (any, error) {
	tags, err := c.EditTags(tx, func([]string) ([]string, error) { return decodeTags(tx.Body) })
	return engine.Object{"tags": tags}, err
}

func (c collection) addTags(tx *engine.Tx) (any, error) {
	tags, err := c.EditTags(tx, func(held []string) ([]string, error) {
		added, err := decodeTags(tx.Body)
		return append(held, added...), err
	})
	return engine.Object{"tags": tags}, err
}

func (c collection) addTag(tx *engine.Tx) (any, error) {
	tx.Body = engine.Input{"tags": []any{tx.PathValue("tag")}}
	_, err := c.addTags(tx)
	return nil, err
}

func (c collection) removeTag(tx *engine.Tx) (any, error) {
	_, err := c.EditTags(tx, func(held []string) ([]string, error) {
		i := slices.Index(held, tx.PathValue("tag"))
		if i < 0 {
			return nil, tagNotFound(tx.PathValue("tag"))
		}
		return slices.Delete(held, i, i+1), nil
	})
	return nil, err
}

func (c collection) clearTags(tx *engine.Tx) (any, error) {
	_, err := c.EditTags(tx, func([]string) ([]string, error) { return nil, nil })
	return nil, err
}
