package bus

import (
	"crypto/hkdf"
	"crypto/sha256"
	"fmt"

	"github.com/nats-io/nkeys"
)

// Hosts and servers talk in callsAccount. Only servers enter systemAccount, to admit
// hosts and to disconnect them.
const (
	callsAccount  = "NEUTRINO"
	systemAccount = "SYS"
)

type key struct {
	nkeys.KeyPair
	public string
}

// keys all derive from the deployment's secret, so every server has the same ones.
type keys struct{ calls, system, issuer key }

func deriveKeys(secret []byte) (derived keys, err error) {
	derive := func(kind nkeys.PrefixByte, purpose string) (k key) {
		var seed []byte
		if err == nil {
			seed, err = hkdf.Key(sha256.New, secret, nil, "neutrino bus "+purpose, 32)
		}
		if err == nil {
			k.KeyPair, err = nkeys.FromRawSeed(kind, seed)
		}
		if err == nil {
			k.public, err = k.PublicKey()
		}
		return k
	}
	derived = keys{derive(nkeys.PrefixByteUser, "calls"), derive(nkeys.PrefixByteUser, "system"), derive(nkeys.PrefixByteAccount, "issuer")}
	if err != nil {
		return keys{}, fmt.Errorf("derive the bus's keys: %w", err)
	}
	return derived, nil
}

// AccessConfig returns the part of a nats-server configuration that lets this
// deployment's servers in, and has them decide on everyone else. It holds only public
// keys. The embedded bus runs on the same text.
func AccessConfig(secret []byte) (string, error) {
	keys, err := deriveKeys(secret)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf(`accounts {
  %[1]s { users: [{nkey: %[3]s}] }
  %[2]s { users: [{nkey: %[4]s}] }
}
system_account: %[2]s
authorization {
  timeout: 5
  auth_callout {
    issuer: %[5]s
    account: %[2]s
    auth_users: [%[3]s, %[4]s]
  }
}
# get_changes names every scope that a host listens to.
max_payload: 8MB
ping_interval: "20s"
`, callsAccount, systemAccount, keys.calls.public, keys.system.public, keys.issuer.public), nil
}
