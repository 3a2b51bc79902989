package lab

import (
	"fmt"
	"os"
	"strings"

	"go.yaml.in/yaml/v3"
)

// credentials are a login, in the form of an entry of clouds.yaml.
type credentials struct {
	Auth   map[string]string `yaml:"auth"`
	Region string            `yaml:"region_name"`
	CACert string            `yaml:"cacert"`
}

// credentials returns the admin's, from the server's clouds.yaml.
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
