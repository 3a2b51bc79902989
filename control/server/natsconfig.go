package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"neutrino/control/bus"
	"neutrino/control/identity"
	"neutrino/control/rpc"
	"neutrino/control/store"
)

// NATSNode is one node of an external cluster. Its addresses are HOST:PORT.
type NATSNode struct {
	Listen        string
	ClusterListen string
	Routes        []string
}

func (n NATSNode) hosts() (hosts []string, err error) {
	if len(n.Routes) > 0 && n.ClusterListen == "" {
		return nil, errors.New("--route needs --cluster-listen")
	}
	for i, address := range append([]string{n.Listen, n.ClusterListen}, n.Routes...) {
		if i == 1 && address == "" {
			continue
		}
		host, _, err := net.SplitHostPort(address)
		if err != nil || isWildcard(host) {
			return nil, fmt.Errorf("%q: give --node-listen, --cluster-listen and --route as one ADDRESS:PORT, such as 10.0.0.1:4222", address)
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

// WriteNATSConfig writes nats.conf into a directory, with the certificates that it names.
// It can run before any server has.
func WriteNATSConfig(ctx context.Context, config Config, node NATSNode, dir string) error {
	hosts, err := node.hosts()
	if err != nil {
		return err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	secret, certificates, err := natsSecrets(ctx, config, hosts)
	if err != nil {
		return err
	}
	text, accessErr := bus.AccessConfig(secret)
	chain, key, err := certificates.PEM()
	if err := errors.Join(accessErr, err, os.MkdirAll(dir, 0o700)); err != nil {
		return fmt.Errorf("write the NATS configuration: %w", err)
	}
	keyPair := fmt.Sprintf("cert_file: %q, key_file: %q", filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
	text += fmt.Sprintf("listen: %q\n", node.Listen)
	if !rpc.IsLoopback(hosts[0]) {
		text += "tls { " + keyPair + " }\n"
	}
	if node.ClusterListen != "" {
		// Under an operator's CA a certificate alone does not show that a peer is one of ours.
		password := fmt.Sprintf("%x", sha256.Sum256(append([]byte("routes"), secret...)))
		text += fmt.Sprintf("cluster {\n  name: neutrino\n  listen: %q\n  tls { %s, ca_file: %q }\n  authorization { user: route, password: %q }\n  routes: [\n",
			node.ClusterListen, keyPair, filepath.Join(dir, "ca.pem"), password)
		for _, route := range node.Routes {
			text += fmt.Sprintf("    %q\n", "nats-route://route:"+password+"@"+route)
		}
		text += "  ]\n}\n"
	}
	for name, content := range map[string][]byte{"nats.conf": []byte(text), "cert.pem": chain, "key.pem": key, "ca.pem": certificates.CAPEM()} {
		if err := writeFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func natsSecrets(ctx context.Context, config Config, names []string) (secret []byte, certificates identity.Certificates, err error) {
	if config.Database == "" {
		if err := os.MkdirAll(config.StateDir, 0o700); err != nil {
			return nil, certificates, fmt.Errorf("make the state directory: %w", err)
		}
	}
	database, err := store.Open(ctx, config.DatabaseLocation())
	if err != nil {
		return nil, certificates, err
	}
	defer database.Close()
	service, err := identity.Open(ctx, database, identity.Options{})
	if err != nil {
		return nil, certificates, err
	}
	certificates, err = config.certificates(service, names)
	return service.BusSecret(), certificates, err
}

// certificates are the operator's if there are any, or else new ones for these names.
func (c Config) certificates(service *identity.Service, names []string) (identity.Certificates, error) {
	if c.TLSCert != "" {
		return identity.LoadCertificates(c.TLSCert, c.TLSKey, c.TLSCA)
	}
	return service.IssueCertificates(names)
}
