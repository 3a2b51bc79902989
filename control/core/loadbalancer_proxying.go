package core

import (
	"reflect"
	"strings"

	"neutrino/control/engine"
)

// ListenerProxying is those of Octavia's listener attributes that only a proxy could
// honour. Clients expect to see them, and may send them empty.
type ListenerProxying struct {
	TLSContainer         string   `json:"default_tls_container_ref,omitempty" api:"create,update,null"`
	SNIContainers        []string `json:"sni_container_refs,omitempty" api:"create,update"`
	ClientCA             string   `json:"client_ca_tls_container_ref,omitempty" api:"create,update,null"`
	ClientCRL            string   `json:"client_crl_container_ref,omitempty" api:"create,update,null"`
	ClientAuthentication string   `json:"client_authentication,omitempty" api:"create,update,null,enum=NONE|OPTIONAL|MANDATORY"`
	TLSCiphers           string   `json:"tls_ciphers,omitempty" api:"create,update,null,max=2048"`
	TLSVersions          []string `json:"tls_versions,omitempty" api:"create,update,null"`
	ALPNProtocols        []string `json:"alpn_protocols,omitempty" api:"create,update,null"`
	HSTSMaxAge           int      `json:"hsts_max_age,omitempty" api:"create,update,null"`
	HSTSSubdomains       bool     `json:"hsts_include_subdomains,omitempty" api:"create,update"`
	HSTSPreload          bool     `json:"hsts_preload,omitempty" api:"create,update"`
	InsertHeaders        Object   `json:"insert_headers,omitempty" api:"create,update"`
	L7Policies           []Object `json:"l7policies,omitempty" api:"create"`
	TimeoutTCPInspect    int      `json:"timeout_tcp_inspect,omitempty" api:"create,update,null"`
}

// PoolProxying is the same for a pool.
type PoolProxying struct {
	TLSEnabled    bool     `json:"tls_enabled,omitempty" api:"create,update"`
	TLSContainer  string   `json:"tls_container_ref,omitempty" api:"create,update,null"`
	CA            string   `json:"ca_tls_container_ref,omitempty" api:"create,update,null"`
	CRL           string   `json:"crl_container_ref,omitempty" api:"create,update,null"`
	TLSCiphers    string   `json:"tls_ciphers,omitempty" api:"create,update,null,max=2048"`
	TLSVersions   []string `json:"tls_versions,omitempty" api:"create,update,null"`
	ALPNProtocols []string `json:"alpn_protocols,omitempty" api:"create,update,null"`
}

func needsProxy(what string) error {
	return engine.BadRequest("%s needs a proxy, and this provider forwards packets without one: "+
		"balance TCP across members that do it themselves.", what)
}

// refuseProxying refuses the first attribute of a struct that asks for anything.
func refuseProxying(attributes any) error {
	for field, value := range reflect.ValueOf(attributes).Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		isEmpty := (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
		if !value.IsZero() && !isEmpty && (name != "client_authentication" || value.String() != "NONE") {
			return needsProxy("The attribute " + name)
		}
	}
	return nil
}

// listL7Policies has an answer because clients list them to clean up, or to look a name up.
func listL7Policies(*Tx) (any, error) {
	return Object{"l7policies": []Object{}, "l7policies_links": []Object{}}, nil
}

func createL7Policy(*Tx) (any, error) { return nil, needsProxy("An L7 policy") }
