package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"neutrino/control/server"
)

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
