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

func (c collection) listTags(tx *engine.Tx, r *request) (any, error) {
	object, err := c.ShowObject(tx, c.target(r))
	return engine.Object{"tags": object["tags"]}, err
}

func (c collection) checkTag(tx *engine.Tx, r *request) (any, error) {
	object, err := c.ShowObject(tx, c.target(r))
	if tags, _ := object["tags"].([]any); err == nil && !slices.Contains(tags, any(r.PathValue("tag"))) {
		return nil, tagNotFound(r.PathValue("tag"))
	}
	return nil, err
}

func (c collection) replaceTags(tx *engine.Tx, r *request) (any, error) {
	tags, err := c.EditTags(tx, c.target(r), func([]string) ([]string, error) { return decodeTags(r.Body) })
	return engine.Object{"tags": tags}, err
}

func (c collection) addTags(tx *engine.Tx, r *request) (any, error) {
	tags, err := c.EditTags(tx, c.target(r), func(held []string) ([]string, error) {
		added, err := decodeTags(r.Body)
		return append(held, added...), err
	})
	return engine.Object{"tags": tags}, err
}

func (c collection) addTag(tx *engine.Tx, r *request) (any, error) {
	r.Body = engine.Input{"tags": []any{r.PathValue("tag")}}
	_, err := c.addTags(tx, r)
	return nil, err
}

func (c collection) removeTag(tx *engine.Tx, r *request) (any, error) {
	_, err := c.EditTags(tx, c.target(r), func(held []string) ([]string, error) {
		i := slices.Index(held, r.PathValue("tag"))
		if i < 0 {
			return nil, tagNotFound(r.PathValue("tag"))
		}
		return slices.Delete(held, i, i+1), nil
	})
	return nil, err
}

func (c collection) clearTags(tx *engine.Tx, r *request) (any, error) {
	_, err := c.EditTags(tx, c.target(r), func([]string) ([]string, error) { return nil, nil })
	return nil, err
}
