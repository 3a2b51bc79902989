package lab

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"go.yaml.in/yaml/v3"
)

// credentials is the admin's entry in the server's clouds.yaml.
type credentials struct {
	Auth   map[string]string `yaml:"auth"`
	Region string            `yaml:"region_name"`
	CACert string            `yaml:"cacert"`
}

func (l *Lab) credentials() (credentials, error) {
	path := l.Server().Path("state", "clouds.yaml")
	text, err := os.ReadFile(path)
	if err != nil {
		return credentials{}, err
	}
	var file struct{ Clouds map[string]credentials }
	if err := yaml.Unmarshal(text, &file); err != nil {
		return credentials{}, fmt.Errorf("read %s: %w", path, err)
	}
	admin, found := file.Clouds["neutrino"]
	if !found {
		return admin, fmt.Errorf("%s has no cloud named neutrino", path)
	}
	return admin, nil
}

func (c credentials) environment() []string {
	env := []string{"OS_IDENTITY_API_VERSION=3"}
	for key, value := range c.Auth {
		env = append(env, "OS_"+strings.ToUpper(key)+"="+value)
	}
	if c.Region != "" {
		env = append(env, "OS_REGION_NAME="+c.Region)
	}
	if c.CACert != "" {
		env = append(env, "OS_CACERT="+c.CACert)
	}
	return env
}

// login returns a gophercloud client for the admin, which connects from inside the node.
func (n *Node) login(ctx context.Context) (*gophercloud.ProviderClient, error) {
	admin, err := n.lab.credentials()
	if err != nil {
		return nil, err
	}
	provider, err := openstack.NewClient("http://" + apiAddress + "/identity/v3")
	if err != nil {
		return nil, err
	}
	provider.HTTPClient = http.Client{Transport: &http.Transport{DialContext: n.Dial}, Timeout: 3 * Patience()}
	err = openstack.Authenticate(ctx, provider, gophercloud.AuthOptions{
		Username:    admin.Auth["username"],
		Password:    admin.Auth["password"],
		TenantName:  admin.Auth["project_name"],
		DomainID:    "default",
		AllowReauth: true,
	})
	if err != nil {
		return nil, fmt.Errorf("log in to the lab's server: %w", err)
	}
	return provider, nil
}
