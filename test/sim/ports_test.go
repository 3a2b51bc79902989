package sim

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"neutrino/agent/local"
	"neutrino/agent/tables"
	"neutrino/control/model"
	"neutrino/loader"
)

func TestABindingFollowsThePlug(t *testing.T) {
	s := newFixture(t)
	ifindex := s.h1.Plug(s.port1)
	s.h1.Crash()
	s.h1.Unplug(s.port1)
	second := s.h2.Plug(s.port1)
	s.catchUp(s.h2)
	ports, err := tables.Ports.In(s.h2.Tables()).All()
	s.must(err)
	if entry, prepared := ports[uint32(second)]; prepared && entry.Gate != loader.GateShut {
		t.Error("h2 opened a port that is bound to h1")
	}
	s.h1.Start()
	s.Await("ports", s.port1, "binding:host_id", "h2")
	s.Await("ports", s.port1, "status", "ACTIVE")
	s.awaitFresh()
	if s.h1.Attached(loader.RolePort, ifindex) || s.h1.Attached(loader.RoleLeg, ifindex+1) {
		t.Error("h1 kept the programs of a device that left while it was stopped")
	}
}

func TestAPortThatCannotBeWrittenIsInErrorUntilItCan(t *testing.T) {
	s := newFixture(t)
	before := s.h1.Contents()
	s.h1.SetFaults(Faults{FailWrite: 1})
	port := s.Create("ports", s.portFields())
	s.h1.Plug(port)
	s.Await("ports", port, "status", "ERROR")
	if failing := fmt.Sprint(s.h1.Status().Failing); !strings.Contains(failing, port) || !strings.Contains(failing, loader.ErrTableFull.Error()) {
		t.Errorf("the status lists as failing: %s", failing)
	}
	s.must(s.h1.Contents().Diff(before))
	if status := s.Get("ports", s.port1)["status"]; status != "ACTIVE" {
		t.Errorf("its neighbour is %s", status)
	}
	s.h1.SetFaults(Faults{})
	s.Await("ports", port, "status", "ACTIVE")
	s.awaitFresh()
}

func TestAnUplinkFallsBackToTC(t *testing.T) {
	host := New(t).AddHost(true)
	host.NoXDP = true
	uplinks := host.Start().Status().Uplinks
	for _, uplink := range uplinks {
		if uplink.Hook != loader.HookTCX || !strings.Contains(uplink.WhyNotXDP, "no native XDP") {
			t.Errorf("the uplink is %+v", uplink)
		}
	}
	if len(uplinks) != 2 {
		t.Errorf("the uplinks are %+v", uplinks)
	}
}

func TestChoosingTCRemovesXDP(t *testing.T) {
	host := New(t).AddHost(false).Start()
	had := host.Attached(loader.RoleXDP, UnderlayIfindex)
	host.Stop()
	host.Config.Hook = "tc"
	host.Start()
	if has := host.Attached(loader.RoleXDP, UnderlayIfindex); !had || has || !host.Attached(loader.RoleUplink, UnderlayIfindex) {
		t.Errorf("XDP was attached: %t, and is: %t", had, has)
	}
}

func TestAGuestIsAdvertisedToAndAnswered(t *testing.T) {
	s := newFixture(t)
	s.Create("subnets", Fields{"network_id": s.network, "ip_version": 6, "cidr": "fd00::/64", "ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"})
	port := s.workload(s.h1)
	ifindex := s.h1.Plug(port)
	awaitAdvertisements := func(want int) {
		s.Eventually("advertisements", func() error {
			sent := slices.DeleteFunc(s.h1.Sent(), func(frame Frame) bool {
				packet := gopacket.NewPacket(frame.Bytes, layers.LayerTypeEthernet, gopacket.Default)
				return frame.Ifindex != ifindex || frame.Mark != loader.MarkAllowed || packet.Layer(layers.LayerTypeICMPv6RouterAdvertisement) == nil
			})
			return wantCount(len(sent), want)
		})
	}
	awaitAdvertisements(1)
	mac, err := model.ParseMAC(s.Get("ports", port)["mac_address"].(string))
	solicitation := gopacket.NewSerializeBuffer()
	s.must(errors.Join(err, gopacket.SerializeLayers(solicitation, gopacket.SerializeOptions{FixLengths: true},
		&layers.Ethernet{SrcMAC: mac[:], DstMAC: []byte{0x33, 0x33, 0, 0, 0, 2}, EthernetType: layers.EthernetTypeIPv6},
		&layers.IPv6{Version: 6, NextHeader: layers.IPProtocolICMPv6, HopLimit: 255, SrcIP: make([]byte, 16), DstIP: []byte{0: 0xff, 1: 2, 15: 2}},
		&layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeRouterSolicitation, 0)}, &layers.ICMPv6RouterSolicitation{})))
	s.h1.Punt(loader.Punt{Kind: loader.PuntConfiguration, Ifindex: ifindex, Frame: solicitation.Bytes()})
	awaitAdvertisements(2)
}

func TestTheLocalSocket(t *testing.T) {
	s := newFixture(t)
	elsewhere := s.Create("ports", Fields{"network_id": s.Create("networks", Fields{})})
	request := func(handler http.Handler, method, path string, status int, text string) []byte {
		t.Helper()
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), method, path, nil))
		if response.Code != status || !strings.Contains(response.Body.String(), text) {
			t.Errorf("%s %s: %d %s", method, path, response.Code, response.Body)
		}
		return response.Body.Bytes()
	}
	socket, public := local.Routes(s.h1.Agent), local.PublicRoutes(s.h1.Agent)
	var reply local.PortReply
	s.must(json.Unmarshal(request(socket, "GET", local.PortsPath+elsewhere, http.StatusOK, ""), &reply))
	if reply.Port.ID != elsewhere || reply.Network.ID != reply.Port.NetworkID || reply.Host != "h1" {
		t.Errorf("a port that the replica lacks is %+v", reply)
	}
	request(socket, "GET", local.PortsPath+"nothing", http.StatusNotFound, "no such port")
	request(socket, "POST", "/v1/resync", http.StatusOK, "")
	request(socket, "GET", "/v1/status", http.StatusOK, `"admitted_ports":1`)
	request(public, "GET", "/readyz", http.StatusOK, "ok")
	request(public, "GET", "/healthz", http.StatusOK, "ok")
	request(public, "GET", "/metrics", http.StatusOK, `neutrino_map_entries{map="ports"} 1`)
	request(public, "GET", "/metrics", http.StatusOK, `neutrino_drops_total{reason="unknown_peer"}`)
	request(public, "POST", "/v1/resync", http.StatusNotFound, "")

	s.h1.SetFaults(Faults{LoseRequest: 1})
	request(socket, "GET", local.PortsPath+s.port2, http.StatusOK, s.port2)
	request(socket, "GET", local.PortsPath+elsewhere, http.StatusServiceUnavailable, "get_device_details")
}
