package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"neutrino/control/identity"
	"neutrino/control/server"
)

func withServerSettings(command *cobra.Command, run func(server.Config, []string) error) *cobra.Command {
	var settings serverSettings
	borrowFlags(command, settings.addFlags, "state-dir", "database")
	command.RunE = func(_ *cobra.Command, args []string) error { return run(settings.Config, args) }
	return withConfig(command, command.Flags())
}

// withIdentity makes a tool that acts on a server's database, whether or not the server runs.
func withIdentity(command *cobra.Command, run func(*identity.Service, []string) error) *cobra.Command {
	return withServerSettings(command, func(config server.Config, args []string) error {
		return onIdentity(command.Context(), config, func(service *identity.Service) error { return run(service, args) })
	})
}

func onIdentity(ctx context.Context, config server.Config, run func(*identity.Service) error) error {
	database, err := server.OpenExisting(ctx, config)
	if err != nil {
		return err
	}
	service, err := identity.Open(ctx, database, identity.Options{})
	if err == nil {
		err = run(service)
	}
	return errors.Join(err, database.Close())
}

func newJoinTokenCommand() *cobra.Command {
	command := &cobra.Command{Use: "join-token", Short: "Print a token with which new hosts can join", Args: cobra.NoArgs}
	lifetime := command.Flags().Duration("lifetime", time.Hour, "how long hosts can join with it")
	return withIdentity(command, func(service *identity.Service, _ []string) error {
		if *lifetime < time.Second {
			return errors.New("--lifetime must be a second or more")
		}
		token, err := service.JoinToken(command.Context(), *lifetime)
		if err == nil {
			_, err = fmt.Fprintln(command.OutOrStdout(), token)
		}
		return err
	})
}

func newRevokeHostCommand() *cobra.Command {
	command := &cobra.Command{Use: "revoke-host HOST", Short: "End a host's credential, and free its name", Args: oneArgument("host")}
	return withIdentity(command, func(service *identity.Service, args []string) error {
		return service.RevokeHost(command.Context(), args[0])
	})
}

func newResetAdminCommand() *cobra.Command {
	command := &cobra.Command{Use: "reset-admin", Short: "Give the admin user a new password, and print it", Args: cobra.NoArgs}
	return withIdentity(command, func(service *identity.Service, _ []string) error {
		if err := service.ResetAdmin(command.Context()); err != nil {
			return err
		}
		password, err := service.AdminPassword(command.Context())
		if err == nil {
			fmt.Fprintln(command.ErrOrStderr(), "The server writes this password to clouds.yaml when it next starts.")
			_, err = fmt.Fprintln(command.OutOrStdout(), password)
		}
		return err
	})
}

func newNATSConfigCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "nats-config DIRECTORY",
		Short: "Write the configuration of one node of an external NATS cluster",
		Long:  "Write the configuration of one node of an external NATS cluster. Run it with nats-server -c DIRECTORY/nats.conf.",
		Args:  oneArgument("directory"),
	}
	var node server.NATSNode
	command.Flags().StringVar(&node.Listen, "node-listen", "", "the `address:port` where the node serves agents and servers")
	command.Flags().StringVar(&node.ClusterListen, "cluster-listen", "", "the `address:port` where it meets the other nodes")
	command.Flags().StringSliceVar(&node.Routes, "route", nil, "the --cluster-listen `address:port` of each node; repeatable")
	return withServerSettings(command, func(config server.Config, args []string) error {
		return server.WriteNATSConfig(command.Context(), config, node, args[0])
	})
}

func newBackupCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the server's database, while it runs",
		Long:  "Save the server's database, while it runs, to a new file or with - to standard output.\nThe backup holds the deployment's keys.",
		Args:  oneArgument("file"),
	}
	return withServerSettings(command, func(config server.Config, args []string) error {
		path := args[0]
		if path == "-" {
			return server.Backup(command.Context(), config, command.OutOrStdout())
		}
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists: name a new file", path)
		}
		// Only a whole backup gets the name.
		file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
		if err != nil {
			return fmt.Errorf("write the backup: %w", err)
		}
		defer os.Remove(file.Name())
		if err := errors.Join(server.Backup(command.Context(), config, file), file.Sync(), file.Close()); err != nil {
			return err
		}
		return os.Rename(file.Name(), path)
	})
}

func newRestoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup into a stopped server's database",
		Long:  "Load a backup, or with - standard input, into a stopped server's database.\nA backup of SQLite can be restored into PostgreSQL, and the reverse.",
		Args:  oneArgument("file"),
	}
	replace := command.Flags().Bool("replace", false, "discard what the database holds")
	return withServerSettings(command, func(config server.Config, args []string) error {
		if args[0] == "-" {
			return server.Restore(command.Context(), config, command.InOrStdin(), *replace)
		}
		file, err := os.Open(args[0])
		if err != nil {
			return fmt.Errorf("read the backup: %w", err)
		}
		defer file.Close()
		return server.Restore(command.Context(), config, file, *replace)
	})
}
