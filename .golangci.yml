version: "2"

run:
  build-tags: [root, vm, clients, long]
  allow-parallel-runners: true

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling]

  settings:
    forbidigo:
      forbid:
        - pattern: ^[tb]b?\.Skip(f|Now)?$
          msg: a missing prerequisite fails the test
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration

    # Which folder may import which. Tests may import any.
    depguard:
      rules:
        loader:
          files: ["${base-path}/loader/**", "!$test"]
          deny:
            - { pkg: neutrino/agent, desc: the loader imports nothing of ours }
            - { pkg: neutrino/control, desc: the loader imports nothing of ours }
            - { pkg: neutrino/test, desc: the loader imports nothing of ours }
        agent:
          files: ["${base-path}/agent/**", "!$test"]
          list-mode: lax
          allow: [neutrino/agent, neutrino/loader, neutrino/control/model, neutrino/control/rpc]
          deny:
            - { pkg: neutrino/, desc: "of the control plane, the agent knows only model and rpc" }
        managers:
          files:
            - "${base-path}/agent/l2/**"
            - "${base-path}/agent/l3/**"
            - "${base-path}/agent/lb/**"
            - "!$test"
          deny:
            - { pkg: neutrino/agent/l2$, desc: no manager imports another }
            - { pkg: neutrino/agent/l3$, desc: no manager imports another }
            - { pkg: neutrino/agent/lb$, desc: no manager imports another }
        commands:
          files: ["${base-path}/agent/*/**", "!$test"]
          deny:
            - { pkg: neutrino/agent$, desc: only the command that runs the daemon imports it }
        state:
          files: ["${base-path}/agent/state/**", "!$test"]
          deny:
            - { pkg: neutrino/agent, desc: the replica is plain data, and depends on no other part of the agent }
        control:
          files: ["${base-path}/control/**", "!$test"]
          deny:
            - { pkg: neutrino/agent, desc: the control plane knows nothing of hosts' internals }
            - { pkg: neutrino/loader, desc: the control plane knows nothing of hosts' internals }
            - { pkg: neutrino/test, desc: only tests import test code }
        engine:
          files: ["${base-path}/control/engine/**", "${base-path}/control/api/**", "!$test"]
          deny:
            - { pkg: neutrino/control/core, desc: the engine and the API know no particular resource }
        libovsdb:
          files: ["$all", "!${base-path}/agent/ovs/**"]
          deny:
            - { pkg: github.com/ovn-org/libovsdb, desc: OVSDB is reached through agent/ovs }
