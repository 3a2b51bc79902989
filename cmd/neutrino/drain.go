package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/config"
	"github.com/gophercloud/gophercloud/v2/openstack/config/clouds"
	"github.com/spf13/cobra"

	"neutrino/control/model"
)

func newDrainCommand() *cobra.Command {
	var undo bool
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "drain HOST",
		Short: "Move a host's gateways and load balancers to other hosts",
		Long: "Move a host's gateways and load balancers to other hosts, and wait until those have taken them. " +
			"Its workloads and their floating IPs stay.\n\n" +
			"It logs in as the openstack client does, by OS_CLOUD or the other OS_* variables, and needs an admin.",
		Example: "  neutrino drain h1\n  neutrino drain h1 --undo",
		Args:    oneArgument("host"),
		RunE: func(command *cobra.Command, args []string) error {
			if args[0] == "" || timeout <= 0 {
				return errors.New("give a host's name, and a --timeout above 0")
			}
			ctx, cancel := context.WithTimeout(command.Context(), timeout)
			defer cancel()
			api, err := logInToAPI(ctx)
			if err != nil {
				return fmt.Errorf("log in (set OS_CLOUD, or OS_AUTH_URL and an admin's other OS_* variables): %w", err)
			}
			if !undo {
				return drain(ctx, api, args[0], command.OutOrStdout())
			}
			if _, err := requestDrain(ctx, api, http.MethodDelete, args[0]); err != nil {
				return err
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Host %q takes work again. It stands by for what it had: nothing moves back.\n", args[0])
			return err
		},
	}
	command.Flags().BoolVar(&undo, "undo", false, "let the host take work again")
	command.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait; the drain itself goes on")
	return command
}

func drain(ctx context.Context, api *gophercloud.ServiceClient, host string, out io.Writer) error {
	const pollInterval = 250 * time.Millisecond
	progress, err := requestDrain(ctx, api, http.MethodPut, host)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Draining host %q. Routers to move: %d. Load balancers to move: %d.\n", host, len(progress.Routers), len(progress.LoadBalancers))
	for len(progress.Routers)+len(progress.LoadBalancers) > 0 {
		select {
		case <-ctx.Done():
			return errors.Join(fmt.Errorf("host %q is not drained yet: routers [%s] and load balancers [%s] have not been taken over. "+
				"Check `neutrino status` on their other hosts, then run this again, or with --undo",
				host, strings.Join(progress.Routers, " "), strings.Join(progress.LoadBalancers, " ")), err)
		case <-time.After(pollInterval):
		}
		// The server may be restarting, which the drain outlasts.
		if latest, failure := requestDrain(ctx, api, http.MethodGet, host); failure == nil {
			progress, err = latest, nil
		} else if ctx.Err() == nil {
			err = failure
		}
		if !progress.Draining {
			return fmt.Errorf("host %q is not drained: someone has enabled its agents again", host)
		}
	}
	_, err = fmt.Fprintf(out, "Host %q is drained.\n", host)
	return err
}

func requestDrain(ctx context.Context, api *gophercloud.ServiceClient, method, host string) (model.Drain, error) {
	var answer struct {
		Drain model.Drain `json:"drain"`
	}
	//nolint:bodyclose // gophercloud closes a body that it decodes.
	_, err := api.Request(ctx, method, api.ServiceURL("drains", url.PathEscape(host)), &gophercloud.RequestOpts{JSONResponse: &answer, OkCodes: []int{http.StatusOK}})
	if refusal, refused := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); refused {
		var body struct{ NeutronError struct{ Message string } }
		if json.Unmarshal(refusal.Body, &body) == nil && body.NeutronError.Message != "" {
			err = errors.New(body.NeutronError.Message)
		}
	}
	return answer.Drain, err
}

func logInToAPI(ctx context.Context) (*gophercloud.ServiceClient, error) {
	read := loginFromVariables
	if os.Getenv("OS_CLOUD") != "" {
		read = func() (gophercloud.AuthOptions, gophercloud.EndpointOpts, *tls.Config, error) { return clouds.Parse() }
	}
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
