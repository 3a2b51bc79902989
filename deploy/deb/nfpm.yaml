# `make deb` installs into bin/deb, and packs that.
name: neutrino
version: ${VERSION}
version_schema: none
arch: ${GOARCH}
section: net
priority: optional
maintainer: The Neutrino project
license: Apache-2.0
description: |
  Tenant networks, routers and load balancers in eBPF
  The server, the agent and the tools of a network service that the stock
  openstack client drives, without OpenStack.
depends:
  - init-system-helpers
  - systemd
recommends:
  - openvswitch-switch
suggests:
  - bpftool
  - haproxy
  - podman
  - python3-barbicanclient
  - python3-octaviaclient
  - python3-openstackclient
contents:
  - { src: bin/deb/usr/bin, dst: /usr/bin, type: tree }
  - { src: bin/deb/usr/lib, dst: /usr/lib, type: tree }
  - { src: bin/deb/usr/share, dst: /usr/share, type: tree }
  - { src: bin/deb/etc/neutrino/*.toml, dst: /etc/neutrino/, type: config|noreplace }
scripts:
  postinstall: deploy/deb/postinst
  preremove: deploy/deb/prerm
  postremove: deploy/deb/postrm
