package dhcp

import (
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv6"

	"neutrino/control/model"
)

func TestV6BootURL(t *testing.T) {
	file := model.DHCPOption{Name: "bootfile-name", Value: "/efi/a b.efi", IPVersion: 4}
	next := model.DHCPOption{Name: "server-ip-address", Value: "fd00::8", IPVersion: 6}
	tftp := model.DHCPOption{Name: "tftp-server", Value: "[fd00::9]", IPVersion: 6}
	whole := model.DHCPOption{Name: "bootfile-url", Value: "http://boot/x", IPVersion: 6}
	for want, options := range map[string][]model.DHCPOption{
		"":                               {file},
		"tftp://[fd00::8]/efi/a%20b.efi": {next, file},
		"tftp://[fd00::9]/":              {tftp, next},
		"http://boot/x":                  {whole, tftp, file},
	} {
		w := newWorkload(modeStateful, modeStateful)
		w.port.DHCPOptions = options
		_, payload := w.ask(t, frameV6(dhcpv6.MessageTypeInformationRequest))
		if got := must(dhcpv6.MessageFromBytes(payload)).Options.BootFileURL(); got != want {
			t.Errorf("%v gives %q, want %q", options, got, want)
		}
	}
}
