package server

import (
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"neutrino/control/rpc"
)

// loggingCloud also returns what has been logged since the start, but for hosts joining.
func loggingCloud(t *testing.T) (c *cloud, logged func() string) {
	file := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { _ = file.Close() })
	c = routed(t, Config{Log: slog.New(slog.NewTextHandler(file, nil))})
	return c, func() string {
		events := regexp.MustCompile(`time=\S+ level=INFO msg="(server started|host joined)".*\n`)
		return events.ReplaceAllString(string(must(os.ReadFile(file.Name()))), "")
	}
}

func TestCallersCannotAddSeriesOrFloodTheLog(t *testing.T) {
	c, logged := loggingCloud(t)
	client, _ := c.connect("h1")
	c.register(host{"h1", "", wan})
	c.pass(3*c.Core.Config.WatchInterval(), host{"h1", "", wan})
	c.expect(404, "GET networks/canary", "")
	c.equal("the log while all is well", logged(), "")

	for _, name := range []string{"canary1", "canary2", "canary3"} {
		must(c.send(c.token, strings.ToUpper(name)+" networks/"+name, ""))
		_, _, err := client.Request(t.Context(), rpc.TopicL2, name, nil)
		c.fails(err, "has no verb")
	}
	c.eventually("the calls are counted", func() bool { return c.hasMetric(`call_failures_total{verb="unknown"} 3`) })
	c.eventually("a failure is logged", func() bool { return logged() != "" })
	c.equal("lines for three failures", strings.Count(logged(), "\n"), "1")
	for _, sample := range []string{
		`request_duration_seconds_count{code="404",method="get",service="network"} 1`,
		`call_duration_seconds_count{verb="get_service_plugin_list"} 1`,
		`agents{state="alive",type="L3 agent"} 1`,
	} {
		c.equal(sample, c.hasMetric(sample), "true")
	}
	for _, name := range []string{"canary", `"h1"`, c.ids["net"]} {
		c.equal("the metrics name "+name, strings.Contains(strings.ToLower(c.expect(200, "GET /metrics", "").text), name), "false")
	}
}

func TestReadinessNamesWhatIsMissing(t *testing.T) {
	c := newCloud(t, Config{})
	c.expectAs("", 200, "GET /readyz", "")
	c.Bus.Conn().Close()
	c.equal("without the bus", c.expectAs("", 503, "GET /readyz", "").text, "the bus is unreachable\n")
	c.equal("bus_up", c.hasMetric("bus_up 0"), "true")
	c.check(c.Core.Store.Close())
	c.equal("without the database", c.expectAs("", 503, "GET /readyz", "").text, "the database does not answer\n")
	c.equal("database_up", c.hasMetric("database_up 0"), "true")
	c.expectAs("", 200, "GET /healthz", "")
}
