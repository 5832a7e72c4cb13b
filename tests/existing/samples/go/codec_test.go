package codec

import (
	"os"
	"testing"
	"unsafe"
)

func TestCrashes(t *testing.T) {
	var nothing *int
	*nothing = 1
}

func TestReadsLength(t *testing.T) {
	header := [4]byte{5, 0, 0, 0}
	// The bug: the format is little-endian, and this reads the CPU's own order.
	if length := *(*uint32)(unsafe.Pointer(&header)); length != 5 {
		t.Errorf("the length is %d, expected 5", length)
	}
}

func TestReadsDataFile(t *testing.T) {
	if word, err := os.ReadFile("testdata/word.txt"); string(word) != "hello\n" {
		t.Error(word, err)
	}
}

func TestSkips(t *testing.T) { t.Skip() }
