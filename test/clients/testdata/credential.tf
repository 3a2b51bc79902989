terraform {
  required_providers {
    openstack = {
      source = "terraform-provider-openstack/openstack"
    }
  }
}

resource "openstack_identity_application_credential_v3" "example" {
  name        = "example"
  description = "Runs the example."
  roles       = ["member"]
  expires_at  = "2999-01-31T12:00:00Z"
}

output "login" {
  sensitive = true
  value = [
    "OS_APPLICATION_CREDENTIAL_ID=${openstack_identity_application_credential_v3.example.id}",
    "OS_APPLICATION_CREDENTIAL_SECRET=${openstack_identity_application_credential_v3.example.secret}",
  ]
}
