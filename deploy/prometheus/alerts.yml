# Alert rules for Neutrino. Test them with: promtool test rules alerts_test.yml
groups:
  - name: neutrino-servers
    rules:
      - alert: NeutrinoServerDown
        expr: up{job="neutrino-server"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.instance }} does not answer."
          description: "Traffic goes on, but changes wait unless another server is up."
      - alert: NeutrinoDatabaseUnreachable
        expr: neutrino_server_database_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.instance }} cannot reach its database."
          description: "The API answers 503. The server's log has the cause."
      - alert: NeutrinoDatabaseFull
        expr: neutrino_server_database_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The database's disk is full, says {{ $labels.instance }}."
          description: "Writes are refused until there is room."
      - alert: NeutrinoSecretsKeyMissing
        expr: neutrino_server_secrets_key_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.instance }} lacks the key of the secrets."
          description: "Hosts get no certificates from it. Copy secrets.key there; it needs no restart."
      - alert: NeutrinoBusUnreachable
        expr: neutrino_server_bus_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Server {{ $labels.instance }} is not connected to NATS."
          description: "It hears no agent. Check the NATS cluster."
      # A 501 is a client asking for what its load balancer's provider lacks.
      - alert: NeutrinoAPIFailing
        expr: sum by (instance) (rate(neutrino_server_request_duration_seconds_count{code=~"5..",code!="501"}[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.instance }} answers requests with a 5xx."
          description: "Its log names each by its request id."
      - alert: NeutrinoServerOverloaded
        expr: sum by (instance) (rate(neutrino_server_calls_dropped_total[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Server {{ $labels.instance }} turns agents' calls away."
          description: "Agents try again, so changes are late. Give it more CPU, or add a server."
      - alert: NeutrinoAgentsDead
        expr: max by (type) (neutrino_server_agents{state="dead"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The server has lost a host's {{ $labels.type }}."
          description: "See which with `openstack network agent list`."
      - alert: NeutrinoUnscheduled
        expr: max by (resource) (neutrino_server_unscheduled) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No host can carry some {{ $labels.resource }}."
          description: "It needs a live, enabled host that reaches its networks, in its zones."
      - alert: NeutrinoSNATBlocksExhausted
        expr: max(neutrino_server_snat_waiting_ports) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Some ports have no source ports for SNAT."
          description: "Their router has lent all its public ports. Spread them over more routers, or give them floating IPs."

  - name: neutrino-hosts
    rules:
      - alert: NeutrinoAgentDown
        expr: up{job="neutrino-agent"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer."
          description: "If the host is up, traffic goes on, but DHCP, health checks and changes wait."
      - alert: NeutrinoAgentCutOff
        expr: neutrino_agent_server_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not following the server."
          description: "Run `neutrino status` there."
      - alert: NeutrinoSwitchDown
        expr: neutrino_agent_ovs_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Open vSwitch on {{ $labels.instance }} does not answer."
          description: "Broadcasts, provider networks and new ports are affected. Run `neutrino doctor` there."
      - alert: NeutrinoSyncStale
        expr: neutrino_agent_full_sync_age_seconds > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has completed no full sync for 15 minutes."
          description: "Drift is not being repaired. Run `neutrino status` there."
      - alert: NeutrinoObjectsFailing
        expr: neutrino_agent_failing_objects > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot program some objects."
          description: "`neutrino status` there names each, and the cause."
      - alert: NeutrinoHostLosingTraffic
        expr: neutrino_agent_problems{kind=~"link|peer|plug"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A {{ $labels.kind }} of {{ $labels.instance }} loses traffic."
          description: "`neutrino status --all-hosts` names it, and `neutrino check --all-hosts` tries every tunnel."
      - alert: NeutrinoHostCloned
        expr: neutrino_agent_problems{kind="rival"} > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Another machine has the credential of {{ $labels.instance }}."
          description: "It is refused while this host lives. `neutrino status` there has its address."
      - alert: NeutrinoSnapshotFailing
        expr: neutrino_agent_snapshot_failing == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot save its snapshot."
          description: "After a reboot without the server it would restore old state. Check the disk of its state folder."
      - alert: NeutrinoGatewayUnfit
        expr: neutrino_gateway_unfit_links > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not fit to be a gateway."
          description: "`neutrino status` there says on which physical network, and why."
      - alert: NeutrinoGatewayPeerSilent
        expr: neutrino_gateway_peers{standing="silent"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} hears no answer from another gateway host."
          description: "That host is down, or the probes are blocked between them."
      - alert: NeutrinoRoutesFailing
        expr: neutrino_agent_problems{kind="route"} > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot write the routes that it is to announce."
          description: "The fabric may miss an address, or send it to the wrong host. `neutrino status` there has the cause."
      - alert: NeutrinoDefaultRouteLost
        expr: neutrino_gateway_default_next_hops == 0 and max_over_time(neutrino_gateway_default_next_hops[1d]) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost its IPv{{ $labels.ip_version }} default route."
          description: "Check its routing daemon and that daemon's sessions. Run `neutrino doctor` there."
      - alert: NeutrinoNextHopLost
        expr: (neutrino_gateway_default_next_hops > 0) < max_over_time(neutrino_gateway_default_next_hops[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The IPv{{ $labels.ip_version }} default route of {{ $labels.instance }} has lost a next hop."
          description: "An uplink or its BGP session is down. `neutrino status` there lists the next hops that are left."
      - alert: NeutrinoStandbyBehind
        expr: rate(neutrino_gateway_copy_failures_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot copy connection entries from another host."
          description: "A takeover would move some connections to other members. Check that hosts reach each other over TCP."

  - name: neutrino-traffic
    rules:
      - alert: NeutrinoMapFilling
        expr: neutrino_map_entries / ignoring (when_full) neutrino_map_capacity{when_full="refuses"} > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Map {{ $labels.map }} on {{ $labels.instance }} is over 80% full."
          description: "Raise it with --map-size."
      - alert: NeutrinoFlowsUnprotected
        expr: rate(neutrino_overflows_total{kind=~"flow_.*"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Established flows on {{ $labels.instance }} find no room: {{ $labels.kind }}."
          description: "A flood could evict them. Raise --flow-quota, or the size of the map flows."
      - alert: NeutrinoDroppingPackets
        expr: rate(neutrino_drops_total{reason=~"internal_error|flow_table_full|snat_exhausted|peer_unreachable|punt_queue_full|no_gateway|no_host_route|no_member"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps dropping packets as {{ $labels.reason }}."
          description: "No policy asked for this. `neutrino drops --follow` there shows whose they are."
      - alert: NeutrinoMemberUnhealthy
        expr: max by (loadbalancer, member) (neutrino_lb_member_healthy) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Member {{ $labels.member }} of load balancer {{ $labels.loadbalancer }} fails its monitor."
          description: "The probing host's log has the reason."
      - alert: NeutrinoNoHealthyMember
        expr: max by (loadbalancer) (neutrino_lb_member_healthy) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Every monitored member of load balancer {{ $labels.loadbalancer }} is down."
          description: "Its clients are being refused."
      - alert: NeutrinoCertificateExpiring
        expr: min by (loadbalancer, secret, use) (neutrino_server_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.use }} in secret {{ $labels.secret }} of load balancer {{ $labels.loadbalancer }} expires within 14 days, or has expired."
          description: "Its project must store a new one, and name that in the listener or pool."
