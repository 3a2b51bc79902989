package api

import (
	"fmt"
	"net/http"

	"neutrino/control/engine"
	"neutrino/control/identity"
)

// octaviaMinor is the last version before one whose feature no provider has: v2.25 brought PROMETHEUS
// listeners. Clients choose what to send by it.
const octaviaMinor = 24

func octaviaVersions() (ids []string) {
	for minor := range octaviaMinor + 1 {
		ids = append(ids, fmt.Sprint("v2.", minor))
	}
	return ids
}

func selfLink(href string) []engine.Object { return []engine.Object{{"rel": "self", "href": href}} }

// addVersions serves the documents that clients read before they log in.
func (h *Handler) addVersions() {
	serve := func(path string, document func(base string) any) {
		h.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			writeJSON(w, http.StatusOK, document(identity.BaseURL(r)))
		})
	}
	serve(NetworkPrefix, func(base string) any {
		return engine.Object{"versions": describeVersions(base+versionPath(engine.Neutron)+"/", "v2.0")}
	})
	serve(LoadBalancerPrefix, func(base string) any {
		return engine.Object{"versions": describeVersions(base+LoadBalancerPrefix+"/v2", octaviaVersions()...)}
	})
	keyManager := func(base string) engine.Object {
		return engine.Object{"id": "v1", "status": "stable", "links": selfLink(base + versionPath(engine.Barbican) + "/")}
	}
	serve(KeyManagerPrefix, func(base string) any {
		return engine.Object{"versions": engine.Object{"values": []engine.Object{keyManager(base)}}}
	})
	serve(versionPath(engine.Barbican), func(base string) any { return engine.Object{"version": keyManager(base)} })
	for _, dialect := range []engine.Dialect{engine.Neutron, engine.Octavia} {
		serve(versionPath(dialect), func(base string) any { return h.describeResources(base, dialect) })
	}
}

func describeVersions(href string, ids ...string) (versions []engine.Object) {
	for _, id := range ids {
		versions = append(versions, engine.Object{"id": id, "status": "SUPPORTED", "links": selfLink(href)})
	}
	versions[len(versions)-1]["status"] = "CURRENT"
	return versions
}

func (h *Handler) describeResources(base string, dialect engine.Dialect) engine.Object {
	resources := []engine.Object{}
	for _, collection := range h.engine.Collections {
		if spec := collection.Spec(); spec.Dialect == dialect && spec.Parent == nil {
			href := base + versionPath(dialect) + "/" + spec.Path
			resources = append(resources, engine.Object{"name": spec.Singular, "collection": spec.Plural, "links": selfLink(href)})
		}
	}
	return engine.Object{"resources": resources}
}
