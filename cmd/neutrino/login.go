package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/spf13/pflag"

	"neutrino/control/server"
)

func hasLoginVariables() bool { return os.Getenv("OS_CLOUD") != "" || os.Getenv("OS_AUTH_URL") != "" }

// serversLogin returns the clouds.yaml that a server on this machine has written, or "". It may be in stateDir.
func serversLogin(stateDir string) string {
	var settings serverSettings
	var flags pflag.FlagSet
	settings.addFlags(&flags)
	flags.String(configFlag, "", "")
	_ = loadSettings(&flags, os.LookupEnv) // Whoever cannot read the server's settings cannot read its login either.
	for _, config := range []server.Config{{StateDir: stateDir}, settings.Config} {
		if _, err := os.Stat(config.CloudsPath()); err == nil && config.StateDir != "" {
			return config.CloudsPath()
		}
	}
	return ""
}

// logIn does so as the openstack client does or, without its variables, by the file if there is one.
func logIn(ctx context.Context, cloudsFile string) (api *gophercloud.ServiceClient, err error) {
	if !hasLoginVariables() && cloudsFile != "" {
		return logInBy(ctx, cloudsFile)
	}
	if os.Getenv("OS_CLOUD") != "" {
		api, err = connect(ctx, func() (gophercloud.AuthOptions, gophercloud.EndpointOpts, *tls.Config, error) { return clouds.Parse() })
	} else {
		api, err = connect(ctx, loginFromVariables)
	}
	return api, explainLogin(err, "log in (set OS_CLOUD, or OS_AUTH_URL and an admin's other OS_* variables)")
}

// explainLogin blames the login only if the server is not at fault.
func explainLogin(err error, attempt string) error {
	_, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case err == nil:
		return nil
	case gophercloud.ResponseCodeIs(err, http.StatusServiceUnavailable):
		return errors.New("the server cannot log anyone in, since its database is unavailable or it is overloaded: see its log and its /readyz")
	case unreachable || errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("cannot reach the server (start it, or point OS_AUTH_URL at one that runs): %w", err)
	}
	return fmt.Errorf("%s: %w", attempt, err)
}

func logInBy(ctx context.Context, cloudsFile string) (*gophercloud.ServiceClient, error) {
	api, err := connect(ctx, func() (gophercloud.AuthOptions, gophercloud.EndpointOpts, *tls.Config, error) {
		return clouds.Parse(clouds.WithLocations(cloudsFile), clouds.WithCloudName(server.CloudName))
	})
	return api, explainLogin(err, "log in by "+cloudsFile+" (run as root, or set an admin's OS_* variables)")
}

func connect(ctx context.Context, read func() (gophercloud.AuthOptions, gophercloud.EndpointOpts, *tls.Config, error)) (*gophercloud.ServiceClient, error) {
	const patience = 20 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	login, endpoint, trust, err := read()
	if err != nil {
		return nil, err
	}
	provider, err := config.NewProviderClient(ctx, login, config.WithTLSConfig(trust))
	if err != nil {
		return nil, err
	}
	return openstack.NewNetworkV2(provider, endpoint)
}

// loginFromVariables reads those of an openrc file, whose separate domains for the user and the project gophercloud's own reader lacks.
func loginFromVariables() (login gophercloud.AuthOptions, endpoint gophercloud.EndpointOpts, trust *tls.Config, err error) {
	login = gophercloud.AuthOptions{
		IdentityEndpoint: os.Getenv("OS_AUTH_URL"), Username: os.Getenv("OS_USERNAME"), Password: os.Getenv("OS_PASSWORD"),
		Scope: &gophercloud.AuthScope{ProjectID: os.Getenv("OS_PROJECT_ID")},
	}
	if login.IdentityEndpoint == "" {
		return login, endpoint, nil, errors.New("neither is set")
	}
	login.DomainID, login.DomainName = domainOf("OS_USER")
	if login.Scope.ProjectID == "" {
		login.Scope.ProjectName = os.Getenv("OS_PROJECT_NAME")
		login.Scope.DomainID, login.Scope.DomainName = domainOf("OS_PROJECT")
	}
	login.ApplicationCredentialID, login.ApplicationCredentialName = os.Getenv("OS_APPLICATION_CREDENTIAL_ID"), os.Getenv("OS_APPLICATION_CREDENTIAL_NAME")
	if login.ApplicationCredentialID != "" || login.ApplicationCredentialName != "" {
		// It has a project of its own, and gophercloud would prefer a password that another openrc file has left.
		login.ApplicationCredentialSecret, login.Password, login.Scope = os.Getenv("OS_APPLICATION_CREDENTIAL_SECRET"), "", &gophercloud.AuthScope{}
	}
	endpoint.Region, trust = os.Getenv("OS_REGION_NAME"), &tls.Config{MinVersion: tls.VersionTLS12}
	if path := os.Getenv("OS_CACERT"); path != "" {
		certificates, err := os.ReadFile(path) //nolint:gosec // The user names the file.
		if err != nil {
			return login, endpoint, nil, fmt.Errorf("OS_CACERT: %w", err)
		}
		if trust.RootCAs = x509.NewCertPool(); !trust.RootCAs.AppendCertsFromPEM(certificates) {
			return login, endpoint, nil, fmt.Errorf("OS_CACERT: %s holds no certificate", path)
		}
	}
	return login, endpoint, trust, nil
}

func domainOf(prefix string) (id, name string) {
	if id, name = os.Getenv(prefix+"_DOMAIN_ID"), os.Getenv(prefix+"_DOMAIN_NAME"); id == "" && name != "" {
		return "", name
	} else if id == "" {
		id = "default"
	}
	return id, ""
}
