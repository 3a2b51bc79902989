package rpc

import (
	"fmt"
	"net/url"
	"strings"
)

// The bus has three families of subjects:
//
//	neutrino.call.TOPIC.HOST.VERB   a host's calls, and its answers to questions; only that host may publish them
//	neutrino.inbox.HOST.…           the replies, and the questions; only that host may subscribe
//	neutrino.cast.SCOPE             casts; only servers may publish
const (
	callPrefix  = "neutrino.call."
	inboxPrefix = "neutrino.inbox."
	castPrefix  = "neutrino.cast."
)

// AllCasts matches every cast's subject.
const AllCasts = castPrefix + ">"

// EncodeToken makes any text one subject token, free of dots, wildcards and spaces.
func EncodeToken(text string) string {
	if text == "" {
		return "%"
	}
	var token strings.Builder
	for _, c := range []byte(text) {
		if c == '-' || c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' {
			token.WriteByte(c)
		} else {
			fmt.Fprintf(&token, "%%%02X", c)
		}
	}
	return token.String()
}

// CallsOfHost matches every subject that a host calls on.
func CallsOfHost(host string) string { return callPrefix + "*." + EncodeToken(host) + ".*" }

// CallsOfTopic matches every host's calls on a topic.
func CallsOfTopic(topic Topic) string { return callPrefix + string(topic) + ".*.*" }

// InboxOfHost is the prefix of the subjects that a host receives replies on.
func InboxOfHost(host string) string { return inboxPrefix + EncodeToken(host) }

// Subject is where the scope's casts are published.
func (s Scope) Subject() string { return castPrefix + string(s) }

func callSubject(topic Topic, host, verb string) string {
	return callPrefix + string(topic) + "." + EncodeToken(host) + "." + verb
}

func parseCallSubject(subject string) (host, verb string, ok bool) {
	tokens := strings.Split(strings.TrimPrefix(subject, callPrefix), ".")
	if len(tokens) != 3 {
		return "", "", false
	}
	host, err := url.PathUnescape(tokens[1])
	return host, tokens[2], err == nil && EncodeToken(host) == tokens[1]
}
