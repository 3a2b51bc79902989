# An HTTPS load balancer with two certificates, one from a bundle and one from its parts, and a redirect.
# See docs/certificates.md.

terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

variable "subnet" {}
variable "member" {}
variable "bundle" { description = "PKCS#12 in base64." }
variable "parts" {
  description = "A certificate and a private_key, as PEM."
  type        = map(string)
}

resource "openstack_keymanager_secret_v1" "shop" {
  name                     = "shop"
  payload                  = var.bundle
  payload_content_type     = "application/octet-stream"
  payload_content_encoding = "base64"
  expiration               = "2999-01-31T12:00:00Z"
  metadata                 = { owner = "web" }
}

resource "openstack_keymanager_secret_v1" "blog" {
  for_each             = var.parts
  name                 = each.key
  payload              = each.value
  payload_content_type = "text/plain"
}

resource "openstack_keymanager_container_v1" "blog" {
  name = "blog"
  type = "certificate"
  dynamic "secret_refs" {
    for_each = var.parts
    content {
      name       = secret_refs.key
      secret_ref = openstack_keymanager_secret_v1.blog[secret_refs.key].secret_ref
    }
  }
}

resource "openstack_lb_loadbalancer_v2" "web" {
  loadbalancer_provider = "haproxy"
  vip_subnet_id         = var.subnet
}

resource "openstack_lb_listener_v2" "https" {
  loadbalancer_id           = openstack_lb_loadbalancer_v2.web.id
  protocol                  = "TERMINATED_HTTPS"
  protocol_port             = 443
  default_tls_container_ref = openstack_keymanager_secret_v1.shop.secret_ref
  sni_container_refs        = [openstack_keymanager_container_v1.blog.container_ref]
  insert_headers            = { X-Forwarded-For = "true" }
  hsts_max_age              = 60
}

resource "openstack_lb_pool_v2" "web" {
  listener_id = openstack_lb_listener_v2.https.id
  protocol    = "HTTP"
  lb_method   = "ROUND_ROBIN"
  persistence {
    type = "HTTP_COOKIE"
  }
}

resource "openstack_lb_member_v2" "web" {
  pool_id       = openstack_lb_pool_v2.web.id
  address       = var.member
  protocol_port = 8080
}

resource "openstack_lb_l7policy_v2" "moved" {
  listener_id  = openstack_lb_listener_v2.https.id
  action       = "REDIRECT_TO_URL"
  redirect_url = "https://shop.example/new"
}

resource "openstack_lb_l7rule_v2" "moved" {
  l7policy_id  = openstack_lb_l7policy_v2.moved.id
  type         = "PATH"
  compare_type = "STARTS_WITH"
  value        = "/old"
}

output "vip" {
  value = openstack_lb_loadbalancer_v2.web.vip_address
}
