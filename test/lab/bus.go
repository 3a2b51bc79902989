package lab

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/nats-io/nats.go"

	"neutrino/control/rpc"
)

// Credential returns what a host's agent joined with.
func (n *Node) Credential() (credential rpc.Credential, err error) {
	text, err := os.ReadFile(n.Path("state", "credential.json"))
	if err != nil {
		return credential, err
	}
	return credential, json.Unmarshal(text, &credential)
}

// Join returns the credential of a further host, which has no node.
func (l *Lab) Join(ctx context.Context, host string) (credential rpc.Credential, err error) {
	text, err := l.joinToken(ctx, l.Server())
	if err != nil {
		return credential, err
	}
	token, err := rpc.ParseJoinToken(text)
	if err != nil {
		return credential, err
	}
	join := rpc.JoinRequest{Host: host, Proof: token.Proof, Secret: rand.Text()}
	body, err := json.Marshal(join)
	if err != nil {
		return credential, err
	}
	response, err := l.Server().HTTP().Post("http://"+apiAddress+rpc.JoinPath, "application/json", bytes.NewReader(body))
	if err != nil {
		return credential, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return credential, fmt.Errorf("join %s: %s", host, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&credential)
	credential.Secret = join.Secret
	return credential, err
}

// NATSOption makes rpc.Dial connect from inside the node.
func (n *Node) NATSOption() nats.Option { return nats.SetCustomDialer(natsDialer{n}) }

type natsDialer struct{ node *Node }

func (d natsDialer) Dial(network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience())
	defer cancel()
	return d.node.Dial(ctx, network, address)
}
