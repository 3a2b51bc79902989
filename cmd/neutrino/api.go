package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/gophercloud/gophercloud/v2"
)

// callAPI sends the networking API a request without a body, and reduces a refusal to its message.
func callAPI(ctx context.Context, api *gophercloud.ServiceClient, method, url string, answer any) error {
	//nolint:bodyclose // gophercloud closes a body that it decodes.
	_, err := api.Request(ctx, method, url, &gophercloud.RequestOpts{JSONResponse: answer, OkCodes: []int{http.StatusOK}})
	var body struct{ NeutronError struct{ Message string } }
	refusal, refused := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err)
	if refused && json.Unmarshal(refusal.Body, &body) == nil && body.NeutronError.Message != "" {
		return errors.New(body.NeutronError.Message)
	}
	return err
}
