package agent

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"neutrino/agent/inspect"
	"neutrino/agent/query"
	"neutrino/control/rpc"
)

// rivalMemory outlasts the pause between a refused machine's attempts.
const rivalMemory = 10 * time.Second

// answer serves the server's own questions, and those that it passes on for an admin.
func (a *Agent) answer(ctx context.Context, question rpc.Question, answer *rpc.Answer) error {
	switch {
	case question.Verb == rpc.AskRival:
		var rival rpc.Rival
		if err := json.Unmarshal(question.Request, &rival); err != nil {
			return err
		}
		a.post(func() { a.takeRival(rival) })
		return answer.Add(true)
	case question.Verb == rpc.AskReaches:
		var host string
		if err := json.Unmarshal(question.Request, &host); err != nil {
			return err
		}
		paths, err := a.Check(ctx, query.LeastCheckSize, host)
		return errors.Join(err, answer.Add(len(paths) == 1 && paths[0].Bare))
	case a.edges.Dirs != inspect.Dirs{}:
		return query.AnswerInAgent(ctx, a.edges.Dirs, question, answer)
	case question.Verb == query.Status.Verb:
		return answer.Add(inspect.ReportOf(a.Status(ctx)))
	}
	return errors.New("this host has no programs to ask about")
}

func (a *Agent) takeRival(rival rpc.Rival) {
	if time.Since(a.rivalAt) >= rivalMemory {
		a.log.Warn("another machine has this host's credential, and the server refuses it: empty its state folder, and join it under a name of its own",
			"address", rival.Address)
	}
	a.rival, a.rivalAt = rival.Address, time.Now()
}
