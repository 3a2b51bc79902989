# A web tier behind a public load balancer, and a bastion that alone may reach its SSH ports.
# It also has a stateless resolver and bandwidth limits, and shares its parts with one other project.
# The provider logs in with OS_CLOUD or the other OS_* variables. See docs/api.md.

terraform {
  required_providers {
    openstack = {
      source  = "terraform-provider-openstack/openstack"
      version = "~> 3.4"
    }
  }
}

variable "external_network" {
  description = "The name of the network that floating IPs come from."
  type        = string
  default     = "public"
}

variable "web_servers" {
  description = "The names of the web servers' ports."
  type        = set(string)
  default     = ["web1", "web2"]
}

variable "operators" {
  description = "The prefixes that may reach the bastion."
  type        = set(string)
  default     = ["0.0.0.0/0"]
}

variable "partner_project" {
  description = "The id of the project to share with. The default is no project's."
  type        = string
  default     = "00000000000000000000000000000000"
}

locals {
  web_port = 8080
}

data "openstack_networking_network_v2" "external" {
  name     = var.external_network
  external = true
}

resource "openstack_networking_qos_policy_v2" "workload" {
  name = "workload"
}

resource "openstack_networking_qos_bandwidth_limit_rule_v2" "workload" {
  for_each      = toset(["egress", "ingress"])
  qos_policy_id = openstack_networking_qos_policy_v2.workload.id
  direction     = each.key
  max_kbps      = 200000
}

resource "openstack_networking_qos_policy_v2" "slow" {
  name = "slow"
}

resource "openstack_networking_qos_bandwidth_limit_rule_v2" "slow" {
  qos_policy_id = openstack_networking_qos_policy_v2.slow.id
  max_kbps      = 10000
}

resource "openstack_networking_qos_dscp_marking_rule_v2" "slow" {
  qos_policy_id = openstack_networking_qos_policy_v2.slow.id
  dscp_mark     = 8
}

# Each port has the network's policy, unless it names another.
resource "openstack_networking_network_v2" "web" {
  name          = "web"
  qos_policy_id = openstack_networking_qos_policy_v2.workload.id
  tags          = ["example"]
}

# The pools of one scope cannot overlap. The external network is not in this one, so the router translates.
resource "openstack_networking_addressscope_v2" "private" {
  name       = "private"
  ip_version = 4
}

resource "openstack_networking_subnetpool_v2" "private" {
  name              = "private"
  address_scope_id  = openstack_networking_addressscope_v2.private.id
  prefixes          = ["10.0.0.0/16"]
  default_prefixlen = 24
}

resource "openstack_networking_subnet_v2" "web" {
  name          = "web"
  network_id    = openstack_networking_network_v2.web.id
  subnetpool_id = openstack_networking_subnetpool_v2.private.id
}

resource "openstack_networking_router_v2" "edge" {
  name                   = "edge"
  external_network_id    = data.openstack_networking_network_v2.external.id
  external_qos_policy_id = openstack_networking_qos_policy_v2.workload.id
}

resource "openstack_networking_router_interface_v2" "web" {
  router_id = openstack_networking_router_v2.edge.id
  subnet_id = openstack_networking_subnet_v2.web.id
}

resource "openstack_networking_secgroup_v2" "bastion" {
  name = "bastion"
}

resource "openstack_networking_address_group_v2" "operators" {
  name      = "operators"
  addresses = var.operators
}

resource "openstack_networking_secgroup_rule_v2" "ssh_from_operators" {
  security_group_id       = openstack_networking_secgroup_v2.bastion.id
  direction               = "ingress"
  ethertype               = "IPv4"
  protocol                = "tcp"
  port_range_min          = 22
  port_range_max          = 22
  remote_address_group_id = openstack_networking_address_group_v2.operators.id
}

# No flow is kept for the resolver's queries. Its answers leave by the group's default egress rules.
resource "openstack_networking_secgroup_v2" "resolver" {
  name     = "resolver"
  stateful = false
}

resource "openstack_networking_secgroup_rule_v2" "dns_from_web" {
  security_group_id = openstack_networking_secgroup_v2.resolver.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "udp"
  port_range_min    = 53
  port_range_max    = 53
  remote_group_id   = openstack_networking_secgroup_v2.web.id
}

resource "openstack_networking_secgroup_v2" "web" {
  name = "web"
}

# Members see the client's own address, so this rule names the clients and not the load balancer.
resource "openstack_networking_secgroup_rule_v2" "web_from_anywhere" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = local.web_port
  port_range_max    = local.web_port
  remote_ip_prefix  = "0.0.0.0/0"
}

resource "openstack_networking_secgroup_rule_v2" "ssh_from_bastion" {
  security_group_id = openstack_networking_secgroup_v2.web.id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
  remote_group_id   = openstack_networking_secgroup_v2.bastion.id
}

resource "openstack_networking_port_v2" "bastion" {
  name               = "bastion"
  network_id         = openstack_networking_network_v2.web.id
  security_group_ids = [openstack_networking_secgroup_v2.bastion.id]
  qos_policy_id      = openstack_networking_qos_policy_v2.slow.id

  fixed_ip {
    subnet_id = openstack_networking_subnet_v2.web.id
  }
}

resource "openstack_networking_port_v2" "resolver" {
  name               = "resolver"
  network_id         = openstack_networking_network_v2.web.id
  security_group_ids = [openstack_networking_secgroup_v2.resolver.id]

  fixed_ip {
    subnet_id = openstack_networking_subnet_v2.web.id
  }
}

resource "openstack_networking_port_v2" "web" {
  for_each           = var.web_servers
  name               = each.key
  network_id         = openstack_networking_network_v2.web.id
  security_group_ids = [openstack_networking_secgroup_v2.web.id]

  fixed_ip {
    subnet_id = openstack_networking_subnet_v2.web.id
  }
}

# A floating IP needs the router to be on its port's subnet.
resource "openstack_networking_floatingip_v2" "bastion" {
  pool       = var.external_network
  port_id    = openstack_networking_port_v2.bastion.id
  depends_on = [openstack_networking_router_interface_v2.web]
}

# One more public address, whose ports 8001, 8002 and so on lead past the load balancer to each web server.
resource "openstack_networking_floatingip_v2" "direct" {
  pool        = var.external_network
  value_specs = { qos_policy_id = openstack_networking_qos_policy_v2.workload.id }
}

resource "openstack_networking_portforwarding_v2" "direct" {
  for_each            = var.web_servers
  description         = each.key
  floatingip_id       = openstack_networking_floatingip_v2.direct.id
  protocol            = "tcp"
  external_port       = 8001 + index(sort(var.web_servers), each.key)
  internal_port_id    = openstack_networking_port_v2.web[each.key].id
  internal_ip_address = openstack_networking_port_v2.web[each.key].all_fixed_ips[0]
  internal_port       = local.web_port
  depends_on          = [openstack_networking_router_interface_v2.web]
}

resource "openstack_lb_loadbalancer_v2" "web" {
  name          = "web"
  vip_subnet_id = openstack_networking_subnet_v2.web.id
}

resource "openstack_networking_floatingip_v2" "web" {
  pool       = var.external_network
  port_id    = openstack_lb_loadbalancer_v2.web.vip_port_id
  depends_on = [openstack_networking_router_interface_v2.web]
}

resource "openstack_lb_listener_v2" "web" {
  loadbalancer_id = openstack_lb_loadbalancer_v2.web.id
  protocol        = "TCP"
  protocol_port   = 80
}

resource "openstack_lb_pool_v2" "web" {
  listener_id = openstack_lb_listener_v2.web.id
  protocol    = "TCP"
  lb_method   = "ROUND_ROBIN"
}

resource "openstack_lb_member_v2" "web" {
  for_each      = openstack_networking_port_v2.web
  name          = each.key
  pool_id       = openstack_lb_pool_v2.web.id
  subnet_id     = openstack_networking_subnet_v2.web.id
  address       = each.value.all_fixed_ips[0]
  protocol_port = local.web_port
}

resource "openstack_lb_monitor_v2" "web" {
  pool_id     = openstack_lb_pool_v2.web.id
  type        = "TCP"
  delay       = 2
  timeout     = 1
  max_retries = 2
}

# The partner's routers can take this network for their outside.
resource "openstack_networking_network_v2" "transit" {
  name = "transit"
}

resource "openstack_networking_subnet_v2" "transit" {
  name          = "transit"
  network_id    = openstack_networking_network_v2.transit.id
  cidr          = "10.255.0.0/24"
  service_types = ["network:router_gateway"]
}

resource "openstack_networking_rbac_policy_v2" "transit" {
  object_type   = "network"
  object_id     = openstack_networking_network_v2.transit.id
  action        = "access_as_external"
  target_tenant = var.partner_project
}

resource "openstack_networking_rbac_policy_v2" "shared" {
  for_each = {
    network        = openstack_networking_network_v2.web.id
    security_group = openstack_networking_secgroup_v2.web.id
    address_group  = openstack_networking_address_group_v2.operators.id
    qos_policy     = openstack_networking_qos_policy_v2.workload.id
    address_scope  = openstack_networking_addressscope_v2.private.id
  }
  object_type   = each.key
  object_id     = each.value
  action        = "access_as_shared"
  target_tenant = var.partner_project
}

# A pool can be shared only once its scope is.
resource "openstack_networking_rbac_policy_v2" "pool" {
  object_type   = "subnetpool"
  object_id     = openstack_networking_subnetpool_v2.private.id
  action        = "access_as_shared"
  target_tenant = var.partner_project
  depends_on    = [openstack_networking_rbac_policy_v2.shared]
}

output "ports" {
  description = "The ids to give to `neutrino plug` or to libvirt, by name."
  value = merge(
    { bastion = openstack_networking_port_v2.bastion.id, resolver = openstack_networking_port_v2.resolver.id },
    { for name, port in openstack_networking_port_v2.web : name => port.id },
  )
}

output "bastion_address" {
  value = openstack_networking_floatingip_v2.bastion.address
}

output "web_address" {
  value = openstack_networking_floatingip_v2.web.address
}

output "direct_address" {
  value = openstack_networking_floatingip_v2.direct.address
}
