package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/gophercloud/gophercloud/v2"

	"neutrino/agent/inspect"
	"neutrino/control/rpc"
)

// askFleet puts a question to the hosts, or to all, through the server.
func askFleet(ctx context.Context, api *gophercloud.ServiceClient, hosts []string, verb string, request any, take func(rpc.Part) error) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := api.Request(ctx, http.MethodPost, api.ServiceURL(rpc.QuestionsPath), &gophercloud.RequestOpts{
		JSONBody: rpc.FleetQuestion{Question: rpc.Question{Verb: verb, Request: body}, Hosts: hosts}, OkCodes: []int{http.StatusOK}, KeepResponseBody: true,
	})
	if refusal, refused := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); refused {
		if json.Valid(refusal.Body) {
			return errors.New("the server cannot pass questions on to hosts: upgrade it")
		}
		return errors.New(inspect.Printable(strings.TrimSpace(string(refusal.Body))))
	} else if err != nil {
		return fmt.Errorf("ask the server: %w", err)
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		var part rpc.Part
		if err := decoder.Decode(&part); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("the server's answer broke off: %w", err)
		}
		if err := take(part); err != nil {
			return err
		}
	}
}

// hostErrors are the last parts of the hosts that gave no whole answer.
type hostErrors struct {
	failed []rpc.Part
	// answered counts the others.
	answered int
}

// telling leaves out the hosts that merely do not hold what was asked about, if another does.
func (e *hostErrors) telling() []rpc.Part {
	if e.answered == 0 && !slices.ContainsFunc(e.failed, func(part rpc.Part) bool { return !part.Unknown && !part.Silent }) {
		return e.failed
	}
	return slices.DeleteFunc(slices.Clone(e.failed), func(part rpc.Part) bool { return part.Unknown })
}

// Error has a line for each different one.
func (e *hostErrors) Error() string {
	hosts := map[string][]string{}
	for _, part := range e.telling() {
		hosts[part.Error] = append(hosts[part.Error], part.Host)
	}
	var lines []string
	for _, text := range slices.Sorted(maps.Keys(hosts)) {
		lines = append(lines, inspect.Printable(strings.Join(slices.Sorted(slices.Values(hosts[text])), ", ")+": "+text))
	}
	return strings.Join(lines, "\nneutrino: ")
}
