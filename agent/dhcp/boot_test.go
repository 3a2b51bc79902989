package dhcp

import (
	"strings"
	"testing"

	"github.com/insomniacslk/dhcp/dhcpv4"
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

func TestABootROMAndIPXEGetTheirOwnFiles(t *testing.T) {
	w := newWorkload(modeStateful, modeStateful)
	w.port.DHCPOptions = []model.DHCPOption{
		{Name: "tag:ipxe,67", Value: "http://boot/script", IPVersion: 4}, {Name: "bootfile-name", Value: "undionly.kpxe", IPVersion: 4},
		{Name: "tag:!ipxe6,59", Value: "tftp://[fd00::9]/snp.efi", IPVersion: 6}, {Name: "bootfile-url", Value: "http://boot/script", IPVersion: 6},
	}
	for want, modifiers := range map[string][]dhcpv4.Modifier{
		"undionly.kpxe":      nil,
		"http://boot/script": {dhcpv4.WithGeneric(dhcpv4.OptionEtherboot, []byte{1, 1, 1})},
	} {
		_, payload := w.ask(t, frameV4(dhcpv4.MessageTypeDiscover, modifiers...))
		if got := must(dhcpv4.FromBytes(payload)).BootFileName; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for want, class := range map[string]string{"tftp://[fd00::9]/snp.efi": "firmware", "http://boot/script": "iPXE"} {
		_, payload := w.ask(t, frameV6(dhcpv6.MessageTypeInformationRequest, &dhcpv6.OptUserClass{UserClasses: [][]byte{[]byte(class)}}))
		if got := must(dhcpv6.MessageFromBytes(payload)).Options.BootFileURL(); got != want {
			t.Errorf("%s gets %q, want %q", class, got, want)
		}
	}
	if err := (model.DHCPOption{Name: "tag:red,67", Value: "x", IPVersion: 4}).Validate(); err == nil {
		t.Error("an unknown tag is accepted")
	}
}

func TestAnAnswerFitsTheClientsLimit(t *testing.T) {
	const ipAndUDP = 28
	w := newWorkload("", "")
	w.port.DHCPOptions = []model.DHCPOption{
		{Name: "root-path", Value: strings.Repeat("r", 200), IPVersion: 4}, {Name: "wpad", Value: strings.Repeat("w", 150), IPVersion: 4},
	}
	asked := dhcpv4.WithRequestedOptions(dhcpv4.OptionRootPath, dhcpv4.OptionRouter, dhcpv4.OptionSubnetMask, dhcpv4.OptionClasslessStaticRoute)
	for limit, want := range map[uint16]int{0: 576, 576: 576, 1500: 1450} {
		_, payload := w.ask(t, frameV4(dhcpv4.MessageTypeDiscover, asked, dhcpv4.WithOption(dhcpv4.OptMaxMessageSize(limit))))
		reply := must(dhcpv4.FromBytes(payload))
		if len(payload)+ipAndUDP > want || len(reply.RootPath()) != 200 || len(reply.ClasslessStaticRoute()) != 2 || reply.Options.Has(dhcpv4.GenericOptionCode(252)) != (want > 576) {
			t.Errorf("with the limit %d, %d bytes: %s", limit, len(payload)+ipAndUDP, reply.Summary())
		}
	}
}
