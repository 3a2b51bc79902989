package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"neutrino/control/model"
)

// A call whose reply holds a Resource settles its version by itself: the request says
// which ones the agent reads, and the reply which of them the server wrote. Nothing is
// remembered, since the next call may reach a server of another release.

// readsKey is added to the request's own keys.
const readsKey = "resource_versions"

type versionedReply[Reply any] struct {
	Version string `json:"resource_version"`
	Reply   Reply  `json:"reply"`
}

// CatalogKey is where a context holds another release's versions, in a test that mixes releases.
type CatalogKey struct{}

var ownCatalog = model.Catalog{}

// Catalog returns the versions of each resource that this release reads and writes.
func Catalog() model.Catalog { return maps.Clone(ownCatalog) }

// CatalogOf returns the versions that calls under ctx speak.
func CatalogOf(ctx context.Context) model.Catalog {
	if catalog, ok := ctx.Value(CatalogKey{}).(model.Catalog); ok && catalog != nil {
		return catalog
	}
	return ownCatalog
}

// cargo says which resource a reply holds, and where.
type cargo struct {
	// resource is empty if there is none.
	resource string
	// key is empty if the reply itself is the object, or the list of them.
	key string
}

func cargoOf[Reply any]() cargo {
	reply := reflect.TypeFor[Reply]()
	if resource := resourceIn(reply); resource != "" || reply.Kind() != reflect.Struct {
		return cargo{resource: resource}
	}
	for field := range reply.Fields() {
		if resource := resourceIn(field.Type); resource != "" {
			key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return cargo{resource, key}
		}
	}
	return cargo{}
}

func resourceIn(t reflect.Type) string {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return resourceNames[t]
}

// rewrite converts the objects in an encoded reply.
func (c cargo) rewrite(encoded []byte, convert func(...model.Object) error) ([]byte, error) {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var reply any
	if err := decoder.Decode(&reply); err != nil {
		return nil, err
	}
	held := reply
	if outer, ok := reply.(model.Object); ok && c.key != "" {
		held = outer[c.key]
	}
	items, isList := held.([]any)
	if !isList {
		items = []any{held}
	}
	var objects []model.Object
	for _, item := range items {
		if object, ok := item.(model.Object); ok {
			objects = append(objects, object)
		}
	}
	if err := convert(objects...); err != nil {
		return nil, err
	}
	return json.Marshal(reply)
}

func encodeRequest(catalog model.Catalog, holds cargo, request any) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil || holds.resource == "" {
		return body, err
	}
	keys := map[string]json.RawMessage{}
	if err := json.Unmarshal(body, &keys); err != nil {
		return nil, err
	}
	if keys[readsKey], err = json.Marshal(catalog[holds.resource].Names()); err != nil {
		return nil, err
	}
	return json.Marshal(keys)
}

// agreeOn returns the version to answer a request in.
func agreeOn(catalog model.Catalog, holds cargo, body []byte) (string, error) {
	if holds.resource == "" {
		return "", nil
	}
	var request struct {
		Reads []string `json:"resource_versions"`
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return "", fmt.Errorf("the request is malformed: %w", err)
	}
	return catalog.Agree(holds.resource, request.Reads)
}

func encodeReply(catalog model.Catalog, holds cargo, version string, reply any) ([]byte, error) {
	if holds.resource == "" {
		return json.Marshal(reply)
	}
	if version != catalog[holds.resource].Newest() {
		encoded, err := json.Marshal(reply)
		if err != nil {
			return nil, err
		}
		encoded, err = holds.rewrite(encoded, func(objects ...model.Object) error { return catalog.Downgrade(holds.resource, version, objects...) })
		if err != nil {
			return nil, err
		}
		reply = json.RawMessage(encoded)
	}
	return json.Marshal(versionedReply[any]{version, reply})
}

func decodeReply[Reply any](catalog model.Catalog, holds cargo, body []byte) (reply Reply, err error) {
	if holds.resource == "" {
		err = json.Unmarshal(body, &reply)
		return reply, err
	}
	// Between equals, which is nearly always, one pass is enough.
	var direct *versionedReply[Reply]
	if err := json.Unmarshal(body, &direct); direct == nil {
		return reply, err
	} else if direct.Version == catalog[holds.resource].Newest() {
		return direct.Reply, err
	}
	var older versionedReply[json.RawMessage]
	if err := json.Unmarshal(body, &older); err != nil {
		return reply, err
	}
	body, err = holds.rewrite(older.Reply, func(objects ...model.Object) error { return catalog.Upgrade(holds.resource, older.Version, objects...) })
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	return reply, err
}
