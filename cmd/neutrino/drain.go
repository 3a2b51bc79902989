package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/spf13/cobra"

	"neutrino/agent/query"
	"neutrino/control/model"
	"neutrino/control/rpc"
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
			api, err := logIn(ctx, serversLogin(""))
			if err != nil {
				return err
			}
			if !undo {
				return drain(ctx, api, args[0], command.OutOrStdout())
			}
			if _, err := requestDrain(ctx, api, http.MethodDelete, args[0]); err != nil {
				return err
			}
			_, err = fmt.Fprintf(command.OutOrStdout(), "Host %q takes work again. It announces its routed addresses again, and stands by for the rest: nothing moves back.\n", args[0])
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
			if len(progress.Routers) == 0 && len(progress.Finishing) == len(progress.LoadBalancers) {
				return errors.Join(fmt.Errorf("host %q is not drained yet: it still proxies or relays connections of load balancers [%s], or their next proxy does not serve. "+
					"See `neutrino flows` there, and run this again. Stopping the host now would end those connections",
					host, strings.Join(progress.Finishing, " ")), err)
			}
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
	if progress.Routed {
		err := askFleet(ctx, api, []string{host}, query.Status.Verb, rpc.None{}, func(part rpc.Part) error {
			if part.Silent {
				return errors.New("its agent does not answer")
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("host %q has lost its work, but may still announce its routes: %w. Unless the host is off, start its agent or stop its routing daemon", host, err)
		}
	}
	_, err = fmt.Fprintf(out, "Host %q is drained.\n", host)
	return err
}

func requestDrain(ctx context.Context, api *gophercloud.ServiceClient, method, host string) (model.Drain, error) {
	var answer struct {
		Drain model.Drain `json:"drain"`
	}
	err := callAPI(ctx, api, method, api.ServiceURL("drains", url.PathEscape(host)), &answer)
	return answer.Drain, err
}
