package api

import (
	"net/http"

	"neutrino/control/core"
)

// octaviaVersions are those whose features are served, oldest first. Clients choose
// what to send by the last.
var octaviaVersions = []string{
	"v2.0", "v2.1", "v2.2", "v2.3", "v2.4", "v2.5", "v2.6", "v2.7", "v2.8", "v2.9", "v2.10", "v2.11", "v2.12", "v2.13",
}

func selfLink(href string) []core.Object { return []core.Object{{"rel": "self", "href": href}} }

// addVersions serves the documents that clients read before they log in.
func (h *Handler) addVersions() {
	serve := func(path string, document func(base string) any) {
		h.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
			writeJSON(w, http.StatusOK, document(baseURL(r)))
		})
	}
	serve(NetworkPrefix, func(base string) any {
		return core.Object{"versions": describeVersions(base+versionPath(core.Neutron)+"/", "v2.0")}
	})
	serve(LoadBalancerPrefix, func(base string) any {
		return core.Object{"versions": describeVersions(base+LoadBalancerPrefix+"/v2", octaviaVersions...)}
	})
	for _, dialect := range []core.Dialect{core.Neutron, core.Octavia} {
		serve(versionPath(dialect), func(base string) any { return describeResources(base, dialect) })
	}
}

func describeVersions(href string, ids ...string) (versions []core.Object) {
	for _, id := range ids {
		versions = append(versions, core.Object{"id": id, "status": "SUPPORTED", "links": selfLink(href)})
	}
	versions[len(versions)-1]["status"] = "CURRENT"
	return versions
}

func describeResources(base string, dialect core.Dialect) core.Object {
	resources := []core.Object{}
	for _, collection := range core.Collections() {
		if spec := collection.Spec(); spec.Dialect == dialect && spec.Parent == nil {
			href := base + versionPath(dialect) + "/" + spec.Path
			resources = append(resources, core.Object{"name": spec.Singular, "collection": spec.Plural, "links": selfLink(href)})
		}
	}
	return core.Object{"resources": resources}
}
