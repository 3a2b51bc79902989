//go:build root && long

package vm

import "testing"

func TestTheRestOnTheStockKernel(t *testing.T) { runOnStockKernel(t, corePrefix, "root,vm,long") }
