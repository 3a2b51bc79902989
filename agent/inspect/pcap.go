package inspect

import (
	"errors"
	"io"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// Capture writes drops as pcapng, with each one's reason and device as its comment.
type Capture struct{ writer *pcapgo.NgWriter }

// NewCapture writes the file's header.
func NewCapture(out io.Writer) (*Capture, error) {
	device := pcapgo.NgInterface{Name: "neutrino-drops", LinkType: layers.LinkTypeEthernet, SnapLength: 1 << 16, TimestampResolution: 9}
	writer, err := pcapgo.NewNgWriterInterface(out, device, pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "neutrino"}})
	if err != nil {
		return nil, err
	}
	return &Capture{writer}, writer.Flush()
}

// Write adds a drop, and leaves the file complete.
func (c *Capture) Write(drop Drop) error {
	info := gopacket.CaptureInfo{Timestamp: drop.Time, CaptureLength: len(drop.Data), Length: drop.Length}
	comment := pcapgo.NgPacketOptions{Comments: []string{drop.Reason + " at " + drop.Device}}
	return errors.Join(c.writer.WritePacketWithOptions(info, drop.Data, comment), c.writer.Flush())
}
