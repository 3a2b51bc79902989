# Each alert has two cases: one in which it fires, and a near one in which it does not.
rule_files: [alerts.yml]

tests:
  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: 'up{job="neutrino-server",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_server_database_up{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_server_database_full{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_bus_up{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_server_request_duration_seconds_count{code="503",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_server_request_duration_seconds_count{code="404",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_server_calls_dropped_total{topic="x",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_server_agents{state="dead",type="L3 agent",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_unscheduled{resource="router",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_snat_waiting_ports{instance="h1"}', values: 3x30 }
      - { series: 'up{job="neutrino-agent",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_agent_server_up{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_agent_ovs_up{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_agent_full_sync_age_seconds{instance="h1"}', values: 600+60x30 }
      - { series: 'neutrino_agent_failing_objects{instance="h1"}', values: 2x30 }
      - { series: 'neutrino_agent_snapshot_failing{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="link",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="peer",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="plug",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="rival",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="server",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_gateway_unfit_links{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_gateway_peers{standing="silent",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_gateway_copy_failures_total{instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_map_entries{map="flows",instance="h1"}', values: 81x30 }
      - { series: 'neutrino_map_capacity{map="flows",when_full="refuses",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_map_entries{map="recent_flows",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_map_capacity{map="recent_flows",when_full="evicts",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_overflows_total{kind="flow_quota",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_overflows_total{kind="drop_events",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_drops_total{reason="snat_exhausted",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_drops_total{reason="ingress_denied",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_lb_member_healthy{loadbalancer="web",member="a",instance="h1"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: NeutrinoServerDown
        exp_alerts:
          - exp_labels: { instance: h1, job: neutrino-server, severity: critical }
            exp_annotations:
              summary: "Server h1 does not answer."
              description: "Traffic goes on, but changes wait unless another server is up."
      - eval_time: 25m
        alertname: NeutrinoDatabaseUnreachable
        exp_alerts:
          - exp_labels: { instance: h1, severity: critical }
            exp_annotations:
              summary: "Server h1 cannot reach its database."
              description: "The API answers 503. The server's log has the cause."
      - eval_time: 25m
        alertname: NeutrinoDatabaseFull
        exp_alerts:
          - exp_labels: { instance: h1, severity: critical }
            exp_annotations:
              summary: "The database's disk is full, says h1."
              description: "Writes are refused until there is room."
      - eval_time: 25m
        alertname: NeutrinoBusUnreachable
        exp_alerts:
          - exp_labels: { instance: h1, severity: critical }
            exp_annotations:
              summary: "Server h1 is not connected to NATS."
              description: "It hears no agent. Check the NATS cluster."
      - eval_time: 25m
        alertname: NeutrinoAPIFailing
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "Server h1 answers requests with a 5xx."
              description: "Its log names each by its request id."
      - eval_time: 25m
        alertname: NeutrinoServerOverloaded
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "Server h1 turns agents' calls away."
              description: "Agents try again, so changes are late. Give it more CPU, or add a server."
      - eval_time: 25m
        alertname: NeutrinoAgentsDead
        exp_alerts:
          - exp_labels: { type: L3 agent, severity: critical }
            exp_annotations:
              summary: "The server has lost a host's L3 agent."
              description: "See which with `openstack network agent list`."
      - eval_time: 25m
        alertname: NeutrinoUnscheduled
        exp_alerts:
          - exp_labels: { resource: router, severity: critical }
            exp_annotations:
              summary: "No host can carry some router."
              description: "It needs a live, enabled host that reaches its networks, in its zones."
      - eval_time: 25m
        alertname: NeutrinoSNATBlocksExhausted
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Some ports have no source ports for SNAT."
              description: "Their router has lent all its public ports. Spread them over more routers, or give them floating IPs."
      - eval_time: 25m
        alertname: NeutrinoAgentDown
        exp_alerts:
          - exp_labels: { instance: h1, job: neutrino-agent, severity: critical }
            exp_annotations:
              summary: "The agent on h1 does not answer."
              description: "If the host is up, traffic goes on, but DHCP, health checks and changes wait."
      - eval_time: 25m
        alertname: NeutrinoAgentCutOff
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 is not following the server."
              description: "Run `neutrino status` there."
      - eval_time: 25m
        alertname: NeutrinoSwitchDown
        exp_alerts:
          - exp_labels: { instance: h1, severity: critical }
            exp_annotations:
              summary: "Open vSwitch on h1 does not answer."
              description: "Broadcasts, provider networks and new ports are affected. Run `neutrino doctor` there."
      - eval_time: 25m
        alertname: NeutrinoSyncStale
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 has completed no full sync for 15 minutes."
              description: "Drift is not being repaired. Run `neutrino status` there."
      - eval_time: 25m
        alertname: NeutrinoObjectsFailing
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 cannot program some objects."
              description: "`neutrino status` there names each, and the cause."
      - eval_time: 25m
        alertname: NeutrinoHostLosingTraffic
        exp_alerts:
          - exp_labels: { instance: h1, kind: link, severity: critical }
            exp_annotations:
              summary: "A link of h1 loses traffic."
              description: "`neutrino status --all-hosts` names it, and `neutrino check --all-hosts` tries every tunnel."
          - exp_labels: { instance: h1, kind: peer, severity: critical }
            exp_annotations:
              summary: "A peer of h1 loses traffic."
              description: "`neutrino status --all-hosts` names it, and `neutrino check --all-hosts` tries every tunnel."
          - exp_labels: { instance: h1, kind: plug, severity: critical }
            exp_annotations:
              summary: "A plug of h1 loses traffic."
              description: "`neutrino status --all-hosts` names it, and `neutrino check --all-hosts` tries every tunnel."
      - eval_time: 25m
        alertname: NeutrinoHostCloned
        exp_alerts:
          - exp_labels: { instance: h1, kind: rival, severity: warning }
            exp_annotations:
              summary: "Another machine has the credential of h1."
              description: "It is refused while this host lives. `neutrino status` there has its address."
      - eval_time: 25m
        alertname: NeutrinoSnapshotFailing
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 cannot save its snapshot."
              description: "After a reboot without the server it would restore old state. Check the disk of its state folder."
      - eval_time: 25m
        alertname: NeutrinoGatewayUnfit
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 is not fit to be a gateway."
              description: "`neutrino status` there says on which physical network, and why."
      - eval_time: 25m
        alertname: NeutrinoGatewayPeerSilent
        exp_alerts:
          - exp_labels: { instance: h1, standing: silent, severity: warning }
            exp_annotations:
              summary: "h1 hears no answer from another gateway host."
              description: "That host is down, or the probes are blocked between them."
      - eval_time: 25m
        alertname: NeutrinoStandbyBehind
        exp_alerts:
          - exp_labels: { instance: h1, severity: warning }
            exp_annotations:
              summary: "h1 cannot copy connection entries from another host."
              description: "A takeover would move some connections to other members. Check that hosts reach each other over TCP."
      - eval_time: 25m
        alertname: NeutrinoMapFilling
        exp_alerts:
          - exp_labels: { instance: h1, map: flows, severity: warning }
            exp_annotations:
              summary: "Map flows on h1 is over 80% full."
              description: "Raise it with --map-size."
      - eval_time: 25m
        alertname: NeutrinoFlowsUnprotected
        exp_alerts:
          - exp_labels: { instance: h1, kind: flow_quota, severity: warning }
            exp_annotations:
              summary: "Established flows on h1 find no room: flow_quota."
              description: "A flood could evict them. Raise --flow-quota, or the size of the map flows."
      - eval_time: 25m
        alertname: NeutrinoDroppingPackets
        exp_alerts:
          - exp_labels: { instance: h1, reason: snat_exhausted, severity: warning }
            exp_annotations:
              summary: "h1 keeps dropping packets as snat_exhausted."
              description: "No policy asked for this. `neutrino drops --follow` there shows whose they are."
      - eval_time: 25m
        alertname: NeutrinoMemberUnhealthy
        exp_alerts:
          - exp_labels: { loadbalancer: web, member: a, severity: warning }
            exp_annotations:
              summary: "Member a of load balancer web fails its monitor."
              description: "The probing host's log has the reason."
      - eval_time: 25m
        alertname: NeutrinoNoHealthyMember
        exp_alerts:
          - exp_labels: { loadbalancer: web, severity: critical }
            exp_annotations:
              summary: "Every monitored member of load balancer web is down."
              description: "Its clients are being refused."

  - name: all is well, if only just
    interval: 1m
    input_series:
      - { series: 'up{job="neutrino-server",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_database_up{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_database_full{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_agent_problems{kind="peer",instance="h1"}', values: 0x23 1 0x5 }
      - { series: 'neutrino_agent_problems{kind="rival",instance="h1"}', values: 0x23 1 0x5 }
      - { series: 'neutrino_server_bus_up{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_server_request_duration_seconds_count{code="503",instance="h1"}', values: 7x30 }
      - { series: 'neutrino_server_request_duration_seconds_count{code="501",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_server_request_duration_seconds_count{code="404",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_server_calls_dropped_total{topic="x",instance="h1"}', values: 7x30 }
      - { series: 'neutrino_server_agents{state="dead",type="L3 agent",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_server_unscheduled{resource="router",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_server_snat_waiting_ports{instance="h1"}', values: 0x30 }
      - { series: 'up{job="neutrino-agent",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_server_up{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_ovs_up{instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_full_sync_age_seconds{instance="h1"}', values: 370x30 }
      - { series: 'neutrino_agent_failing_objects{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_agent_snapshot_failing{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_gateway_unfit_links{instance="h1"}', values: 0x30 }
      - { series: 'neutrino_gateway_peers{standing="silent",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_gateway_copy_failures_total{instance="h1"}', values: 7x30 }
      - { series: 'neutrino_map_entries{map="flows",instance="h1"}', values: 80x30 }
      - { series: 'neutrino_map_capacity{map="flows",when_full="refuses",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_map_entries{map="recent_flows",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_map_capacity{map="recent_flows",when_full="evicts",instance="h1"}', values: 100x30 }
      - { series: 'neutrino_overflows_total{kind="flow_quota",instance="h1"}', values: 7x30 }
      - { series: 'neutrino_overflows_total{kind="drop_events",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_drops_total{reason="snat_exhausted",instance="h1"}', values: 7x30 }
      - { series: 'neutrino_drops_total{reason="ingress_denied",instance="h1"}', values: 0+5x30 }
      - { series: 'neutrino_lb_member_healthy{loadbalancer="web",member="a",instance="h1"}', values: 1x30 }
    alert_rule_test:
      - { eval_time: 25m, alertname: NeutrinoServerDown }
      - { eval_time: 25m, alertname: NeutrinoDatabaseUnreachable }
      - { eval_time: 25m, alertname: NeutrinoDatabaseFull }
      - { eval_time: 25m, alertname: NeutrinoBusUnreachable }
      - { eval_time: 25m, alertname: NeutrinoAPIFailing }
      - { eval_time: 25m, alertname: NeutrinoServerOverloaded }
      - { eval_time: 25m, alertname: NeutrinoAgentsDead }
      - { eval_time: 25m, alertname: NeutrinoUnscheduled }
      - { eval_time: 25m, alertname: NeutrinoSNATBlocksExhausted }
      - { eval_time: 25m, alertname: NeutrinoAgentDown }
      - { eval_time: 25m, alertname: NeutrinoAgentCutOff }
      - { eval_time: 25m, alertname: NeutrinoSwitchDown }
      - { eval_time: 25m, alertname: NeutrinoSyncStale }
      - { eval_time: 25m, alertname: NeutrinoObjectsFailing }
      - { eval_time: 24m, alertname: NeutrinoHostLosingTraffic }
      - { eval_time: 24m, alertname: NeutrinoHostCloned }
      - { eval_time: 25m, alertname: NeutrinoSnapshotFailing }
      - { eval_time: 25m, alertname: NeutrinoGatewayUnfit }
      - { eval_time: 25m, alertname: NeutrinoGatewayPeerSilent }
      - { eval_time: 25m, alertname: NeutrinoStandbyBehind }
      - { eval_time: 25m, alertname: NeutrinoMapFilling }
      - { eval_time: 25m, alertname: NeutrinoFlowsUnprotected }
      - { eval_time: 25m, alertname: NeutrinoDroppingPackets }
      - { eval_time: 25m, alertname: NeutrinoMemberUnhealthy }

  - name: one member is left
    interval: 1m
    input_series:
      - { series: 'neutrino_lb_member_healthy{loadbalancer="web",member="a",instance="h1"}', values: 0x30 }
      - { series: 'neutrino_lb_member_healthy{loadbalancer="web",member="b",instance="h1"}', values: 1x30 }
    alert_rule_test:
      - { eval_time: 25m, alertname: NeutrinoNoHealthyMember }

  - name: h1 loses its routes, h2 one uplink, h3 routes nothing, and h4 has a brief fault
    interval: 1m
    input_series:
      - { series: 'neutrino_agent_problems{kind="route",instance="h1"}', values: 1x30 }
      - { series: 'neutrino_agent_problems{kind="route",instance="h4"}', values: 0x24 1 0x4 }
      - { series: 'neutrino_gateway_default_next_hops{ip_version="4",instance="h1"}', values: 2x5 0x24 }
      - { series: 'neutrino_gateway_default_next_hops{ip_version="6",instance="h1"}', values: 2x30 }
      - { series: 'neutrino_gateway_default_next_hops{ip_version="6",instance="h2"}', values: 2x5 1x24 }
      - { series: 'neutrino_gateway_default_next_hops{ip_version="4",instance="h3"}', values: 0x30 }
      - { series: 'neutrino_gateway_default_next_hops{ip_version="4",instance="h4"}', values: 2x5 0x3 2x20 }
    alert_rule_test:
      - eval_time: 25m
        alertname: NeutrinoRoutesFailing
        exp_alerts:
          - exp_labels: { instance: h1, kind: route, severity: critical }
            exp_annotations:
              summary: "h1 cannot write the routes that it is to announce."
              description: "The fabric may miss an address, or send it to the wrong host. `neutrino status` there has the cause."
      - eval_time: 25m
        alertname: NeutrinoDefaultRouteLost
        exp_alerts:
          - exp_labels: { instance: h1, ip_version: "4", severity: critical }
            exp_annotations:
              summary: "h1 has lost its IPv4 default route."
              description: "Check its routing daemon and that daemon's sessions. Run `neutrino doctor` there."
      - eval_time: 25m
        alertname: NeutrinoNextHopLost
        exp_alerts:
          - exp_labels: { instance: h2, ip_version: "6", severity: warning }
            exp_annotations:
              summary: "The IPv6 default route of h2 has lost a next hop."
              description: "An uplink or its BGP session is down. `neutrino status` there lists the next hops that are left."

  - name: one certificate has 13 days left and one 15, and only s2 lacks the key
    interval: 1m
    input_series:
      - { series: 'neutrino_server_certificate_expiry_timestamp_seconds{loadbalancer="web",secret="a",use="certificate",user="l",instance="s1"}', values: 1123200x30 }
      - { series: 'neutrino_server_certificate_expiry_timestamp_seconds{loadbalancer="web",secret="a",use="certificate",user="l",instance="s2"}', values: 1123200x30 }
      - { series: 'neutrino_server_certificate_expiry_timestamp_seconds{loadbalancer="web",secret="b",use="ca",user="l",instance="s1"}', values: 1296000x30 }
      - { series: 'neutrino_server_secrets_key_up{instance="s1"}', values: 1x30 }
      - { series: 'neutrino_server_secrets_key_up{instance="s2"}', values: 0x30 }
    alert_rule_test:
      - eval_time: 25m
        alertname: NeutrinoCertificateExpiring
        exp_alerts:
          - exp_labels: { loadbalancer: web, secret: a, use: certificate, severity: warning }
            exp_annotations:
              summary: "The certificate in secret a of load balancer web expires within 14 days, or has expired."
              description: "Its project must store a new one, and name that in the listener or pool."
      - eval_time: 25m
        alertname: NeutrinoSecretsKeyMissing
        exp_alerts:
          - exp_labels: { instance: s2, severity: critical }
            exp_annotations:
              summary: "Server s2 lacks the key of the secrets."
              description: "Hosts get no certificates from it. Copy secrets.key there; it needs no restart."
