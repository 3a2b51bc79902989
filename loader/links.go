package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf/link"
)

// pinnedLink is one entry of the links folder.
type pinnedLink struct {
	Attachment
	side string
	// isFilter is set for a clsact filter, which a folder stands for.
	isFilter bool
}

func linkPath(dir string, attachment Attachment, side string) string {
	return filepath.Join(dir, "links", fmt.Sprintf("%s-%d-%s", attachment.Role, attachment.Ifindex, side))
}

// linksOf returns a link for each of the role's programs.
func linksOf(attachment Attachment, hook Hook) []pinnedLink {
	ingress := pinnedLink{attachment, "ingress", hook == HookClsact}
	if rolePrograms[attachment.Role].egress == "" {
		return []pinnedLink{ingress}
	}
	return []pinnedLink{{attachment, "egress", hook == HookClsact}, ingress}
}

func listLinks(dir string) ([]pinnedLink, error) {
	pins, err := os.ReadDir(filepath.Join(dir, "links"))
	if err != nil {
		return nil, fmt.Errorf("list the pinned links: %w", err)
	}
	var links []pinnedLink
	for _, pin := range pins {
		if parts := strings.Split(pin.Name(), "-"); len(parts) == 3 {
			if ifindex, err := strconv.Atoi(parts[1]); err == nil {
				links = append(links, pinnedLink{Attachment{Role(parts[0]), ifindex}, parts[2], pin.IsDir()})
			}
		}
	}
	return links, nil
}

func (l pinnedLink) program() string {
	switch {
	case l.Role == RoleXDP:
		return xdpProgram
	case l.side == "egress":
		return rolePrograms[l.Role].egress
	default:
		return rolePrograms[l.Role].ingress
	}
}

func (l pinnedLink) info(dir string) (*link.Info, error) {
	pinned, err := link.LoadPinnedLink(linkPath(dir, l.Attachment, l.side), nil)
	if err != nil {
		return nil, err
	}
	defer pinned.Close()
	return pinned.Info()
}

// unlink is the part of Detach that needs no map.
func unlink(dir string, attachment Attachment) (err error) {
	for _, side := range []string{"ingress", "egress"} {
		path := linkPath(dir, attachment, side)
		if pinned, missing := link.LoadPinnedLink(path, nil); missing == nil {
			// Unpinning alone would detach later, and a new XDP link could find the hook busy.
			err = errors.Join(err, pinned.Detach(), pinned.Unpin(), pinned.Close())
		} else if _, missing := os.Stat(path); missing == nil {
			err = errors.Join(err, detachClsact(path, attachment.Ifindex, side))
		}
	}
	return err
}
