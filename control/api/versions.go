package api

import (
	"net/http"

	"neutrino/control/engine"
	"neutrino/control/identity"
)

// octaviaVersions are those whose features are served, oldest first. Clients choose
// what to send by the last.
var octaviaVersions = []string{
	"v2.0", "v2.1", "v2.2", "v2.3", "v2.4", "v2.5", "v2.6", "v2.7", "v2.8", "v2.9", "v2.10", "v2.11", "v2.12", "v2.13",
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
		return engine.Object{"versions": describeVersions(base+LoadBalancerPrefix+"/v2", octaviaVersions...)}
	})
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
